// Chooses the order of the axes in memory, and the border, of each temporary.
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

#include <algorithm>
#include <bit>

namespace qc {
namespace {

/// The last dimension of `index` that moves along the axis.
std::optional<int> dimAlong(const Exprs &index, std::optional<int> axis) {
  for (int dim = static_cast<int>(index.size()) - 1; axis && dim >= 0; --dim)
    if (index[dim].usesAxis(*axis))
      return dim;
  return std::nullopt;
}

/// What contractions need of a buffer that they read.
struct Demand {
  std::optional<int> innermost;
  Border border;
  int32_t zero = 0; ///< The whole code that fills the border, which may have 16 bits.

  bool absorb(const Demand &other) {
    if (innermost != other.innermost ||
        (hasBorder(border) && hasBorder(other.border) && zero != other.zero))
      return false;
    if (hasBorder(other.border)) {
      zero = other.zero;
      border.fill = other.border.fill;
    }
    for (size_t dim = 0; dim < border.before.size(); ++dim) {
      border.before[dim] = std::max(border.before[dim], other.border.before[dim]);
      border.after[dim] = std::max(border.after[dim], other.border.after[dim]);
    }
    return true;
  }
};

Demand inputDemand(const Kernel &kernel, const LayoutRules &rules) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  const Exprs &index = contraction.input.index;
  Demand demand{dimAlong(index, kernel.rank() + std::ssize(contraction.extents) - 1),
                {{}, contraction.overhang, static_cast<uint8_t>(contraction.input.offset)},
                contraction.input.offset};
  if (ContractionAxes axes(kernel); !demand.innermost && !axes.groups.empty())
    demand.innermost = dimAlong(index, axes.groups.back());
  for (const Expr &position : index)
    demand.border.before.push_back(std::max<int64_t>(0, -position.range().lowest));
  demand.border.after.resize(index.size());
  if (!rules.hasBorders)
    demand.border = {Extents(index.size()), Extents(index.size())};
  return demand;
}

/// Turning the weights over as they are read is cheaper than storing them that way, but for a
/// cache, which is written once and read again and again.
Demand weightsDemand(const Program &program, const Kernel &kernel, const LayoutRules &rules) {
  const Contraction::Operand &weights = std::get<Contraction>(kernel.form).weights;
  std::optional<int> column = dimAlong(weights.index, ContractionAxes(kernel).column);
  std::optional<int> depth =
      dimAlong(weights.index, kernel.rank() + std::ssize(kernel.reducedExtents()) - 1);
  bool keepsDepthLast =
      rules.needsDepthLast || (depth > column && !program.buffer(weights.buffer).outlivesRun());
  return {keepsDepthLast ? depth : column,
          {Extents(weights.index.size()), Extents(weights.index.size())}};
}

/// Gives a contraction a copy of an operand where it cannot have its way with the buffer itself.
std::map<BufferId, Demand> collectDemands(Program &program, const LayoutRules &rules) {
  std::map<BufferId, Demand> demands;
  std::vector<Kernel> kernels;
  auto impose = [&](BufferId &id, const Demand &demand) {
    const Buffer &original = program.buffer(id);
    if (original.isInArena() && demands.try_emplace(id, demand).first->second.absorb(demand))
      return;
    BufferId copy = program.addBuffer(original.name + "/packed", BufferRole::Temporary,
                                      original.kind, original.shape);
    kernels.push_back(copyKernel(program, id, copy));
    demands.emplace(copy, demand);
    id = copy;
  };
  for (Kernel &kernel : program.kernels) {
    if (auto *contraction = std::get_if<Contraction>(&kernel.form)) {
      impose(contraction->input.buffer, inputDemand(kernel, rules));
      if (!program.buffer(contraction->weights.buffer).contents)
        impose(contraction->weights.buffer, weightsDemand(program, kernel, rules));
    }
    kernels.push_back(std::move(kernel));
  }
  program.kernels = std::move(kernels);
  return demands;
}

Layout alignedLayout(const Buffer &buffer, const Demand &demand, const LayoutRules &rules) {
  Shape room = buffer.shape;
  if (rules.runAlignment > sizeOf(buffer.kind) && demand.innermost) {
    int64_t length = std::max<int64_t>(room[*demand.innermost].bounds().highest, 1);
    room[*demand.innermost] =
        roundUp(length, std::min<int64_t>(std::bit_ceil<uint64_t>(length),
                                          rules.runAlignment / sizeOf(buffer.kind)));
  }
  return Layout::fixed(room, demand.innermost, demand.border);
}

/// In instructions, for one vector.
double accessCost(const Buffer &buffer, const Exprs &index, int axis, double lanes) {
  std::optional<int64_t> stride = buffer.layout.offsetOf(index).strideAlong(axis);
  if (!stride)
    return 4 * lanes;
  return *stride == 0 || *stride == 1 ? 1 : lanes;
}

/// Every other element takes two loads and a shuffle.
double loadCost(const Buffer &buffer, const Exprs &index, int axis, double lanes) {
  double cost = accessCost(buffer, index, axis, lanes);
  return buffer.layout.offsetOf(index).strideAlong(axis) == 2 ? std::min(cost, 3.0) : cost;
}

double expressionCost(const Program &program, const Exprs &roots, int axis, double lanes) {
  double cost = 0;
  forEachNode(roots, [&](const Expr &node) {
    if (node.op() == ExprOp::Load)
      cost += loadCost(program.buffer(node.buffer()), node.operands(), axis, lanes);
    else if (!node.operands().empty() && (node.kind() != ElemKind::Int64 || node.usesAxis(axis)))
      cost += 0.5;
  });
  return cost;
}

} // namespace

bool hasBorder(const Border &border) {
  return border.before != Extents(border.before.size()) || border.after != border.before;
}

std::optional<int> cheapestVectorAxis(const Program &program, const Kernel &kernel,
                                      bool withStores) {
  constexpr int64_t typicalLanes = 8;
  std::optional<int> best;
  double bestCost = 0;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (kernel.extents[axis] == 1)
      continue;
    double lanes = std::clamp<int64_t>(kernel.extents[axis].bounds().highest, 1, typicalLanes);
    double cost = 1;
    for (const Store &store : kernel.stores) {
      cost += expressionCost(program, {store.value}, axis, lanes);
      if (withStores)
        cost += accessCost(program.buffer(store.buffer), store.index, axis, lanes);
    }
    if (const auto *reduction = std::get_if<Reduction>(&kernel.form))
      cost += expressionCost(program, {reduction->term}, axis, lanes) *
              product(capacityOf(reduction->extents));
    // An extent that varies may turn out shorter than a vector.
    if (!kernel.extents[axis].isConstant())
      cost *= 1.25;
    if (!best || cost / lanes <= bestCost) {
      best = axis;
      bestCost = cost / lanes;
    }
  }
  return best;
}

void assignLayouts(Program &program, const LayoutRules &rules) {
  std::vector<bool> isAssigned;
  std::map<BufferId, Demand> demands = collectDemands(program, rules);
  isAssigned.reserve(program.buffers.size());
  for (const Buffer &buffer : program.buffers)
    isAssigned.push_back(!buffer.isInArena());
  for (const auto &[id, demand] : demands) {
    Buffer &buffer = program.buffer(id);
    buffer.layout = alignedLayout(buffer, demand, rules);
    isAssigned[indexOf(id)] = true;
  }
  // Any other temporary follows a contraction that writes it, or else its first writer, which
  // follows what it reads.
  for (bool isContractionsTurn : {true, false})
    for (const Kernel &kernel : program.kernels) {
      if (std::holds_alternative<Contraction>(kernel.form) != isContractionsTurn)
        continue;
      std::optional<int> axis = isContractionsTurn ? ContractionAxes(kernel).channel()
                                                   : cheapestVectorAxis(program, kernel, false);
      for (const Store &store : kernel.stores) {
        Buffer &buffer = program.buffer(store.buffer);
        if (!isAssigned[indexOf(store.buffer)])
          buffer.layout = Layout::fixed(buffer.shape, dimAlong(store.index, axis));
        isAssigned[indexOf(store.buffer)] = true;
      }
    }
}

} // namespace qc
