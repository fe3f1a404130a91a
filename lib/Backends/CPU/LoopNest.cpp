// Maps and reductions, as a loop over rows and a loop over the vectors of a row.
#include "ExprEmitter.h"
#include "Steps.h"

#include <bit>
#include <numeric>

namespace qc::cpu {
namespace {

/// The axes after merging. A reduction's own follow.
enum Axis { RowAxis, VectorAxis, FirstReducedAxis };

/// Long rows are cut into tiles of this many vectors, so that threads can share them.
constexpr int64_t vectorsPerTile = 256;
/// Windows up to this size are written out, so that their bounds checks are shared.
constexpr int64_t maxUnrolledTerms = 9;

struct Access {
  BufferId buffer;
  Exprs index;
};

std::vector<Access> accessesOf(const Kernel &kernel) {
  std::vector<Access> accesses;
  for (const Store &store : kernel.stores)
    accesses.push_back({store.buffer, store.index});
  forEachNode(kernel.expressions(), [&](const Expr &node) {
    if (node.op() == ExprOp::Load)
      accesses.push_back({node.buffer(), node.operands()});
  });
  return accesses;
}

/// Whether a step along `outer` continues every access where a whole pass along `inner` ends.
bool continues(const Program &program, const Kernel &kernel, int outer, int inner) {
  auto usesPosition = [&](const Expr &expr) {
    bool uses = false;
    forEachNode({&expr, 1}, [&](const Expr &node) {
      uses |= node.kind() == ElemKind::Bool && node.usesAxis(inner) &&
              node.operands().size() == 2 && node.operand(0).kind() == ElemKind::Int64;
    });
    return uses;
  };
  return std::ranges::none_of(kernel.expressions(), usesPosition) &&
         std::ranges::all_of(accessesOf(kernel), [&](const Access &access) {
           LinearIndex offset = program.buffer(access.buffer).layout.offsetOf(access.index);
           std::optional<int64_t> stride = offset.strideAlong(inner);
           return stride && offset.strideAlong(outer) == *stride * kernel.extents[inner];
         });
}

/// The kernel over RowAxis and VectorAxis, with rows in the order of the first store's memory.
Kernel mergeIntoRows(const Program &program, const Kernel &kernel, std::optional<int> vectorAxis) {
  const Store &store = kernel.stores[0];
  LinearIndex stored = program.buffer(store.buffer).layout.offsetOf(store.index);
  std::vector<int> rows;
  for (int axis = 0; axis < kernel.rank(); ++axis)
    if (kernel.extents[axis] > 1 && axis != vectorAxis)
      rows.push_back(axis);
  std::ranges::sort(rows, {}, [&](int axis) {
    return std::pair(-stored.strideAlong(axis).value_or(INT64_MAX), axis);
  });

  std::vector<int> inner;
  for (std::optional<int> axis = vectorAxis; axis;) {
    inner.insert(inner.begin(), *axis);
    std::erase(rows, *axis);
    auto outer = std::ranges::find_if(
        rows, [&](int candidate) { return continues(program, kernel, candidate, *axis); });
    axis = outer == rows.end() ? std::nullopt : std::optional(*outer);
  }

  Exprs axes(kernel.rank());
  Extents extents = {mergeAxes(kernel, rows, RowAxis, axes),
                     mergeAxes(kernel, inner, VectorAxis, axes)};
  std::ranges::copy(axesOver(kernel.reducedExtents(), FirstReducedAxis), std::back_inserter(axes));
  Kernel merged = withAxes(kernel, axes);
  merged.extents = extents;
  return merged;
}

/// Several registers at a time hide a reduction's latency and let narrow results be packed.
int chooseLanes(const StepEmitter &step, const Kernel &kernel) {
  int native = step.target().lanes();
  bool isContiguous = std::ranges::all_of(accessesOf(kernel), [&](const Access &access) {
    auto stride =
        step.program().buffer(access.buffer).layout.offsetOf(access.index).strideAlong(VectorAxis);
    return stride && (*stride == 0 || *stride == 1);
  });
  int widest = !isContiguous ? native : kernel.reducedExtents().empty() ? 2 * native : 4 * native;
  int64_t extent = kernel.extents[VectorAxis];
  int lanes = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(extent, widest)));
  while (lanes > native && roundUp(extent, lanes / 2) * 9 < roundUp(extent, lanes) * 8)
    lanes /= 2;
  return lanes;
}

class ReductionEmitter {
public:
  ReductionEmitter(StepEmitter &step, const Reduction &reduction, VectorPoints points)
      : step_(step), reduction_(reduction), points_(std::move(points)) {
    points_.axes.resize(FirstReducedAxis + reduction.extents.size());
    if (reduction.isInterleaved) {
      points_.vectorAxis = static_cast<int>(points_.axes.size()) - 1;
      points_.lanes = Reduction::lanes;
    }
  }

  Value *emit() {
    Value *partial = emitAxis(0, ExprEmitter(step_, points_).emit(reduction_.identity()));
    for (int half = reduction_.isInterleaved ? Reduction::lanes / 2 : 0; half > 0; half /= 2)
      partial = combine(step_.lanesOf(partial, 0, half), step_.lanesOf(partial, half, half));
    return partial;
  }

private:
  Value *combine(Value *partial, Value *term) {
    ElemKind kind = reduction_.term.kind();
    // Two unknown operands stand for the real ones, so that nothing simplifies.
    Expr shape = Expr::apply(
        reduction_.combine, kind,
        {Expr::accumulator(kind, Range::full(kind)), Expr::load({}, kind, Range::full(kind), {})});
    return emitOperation(step_, shape, {partial, term});
  }

  Value *emitAxis(size_t axis, Value *partial) {
    if (axis == reduction_.extents.size())
      return combine(partial, ExprEmitter(step_, points_).emit(reduction_.term));
    int64_t extent = reduction_.extents[axis];
    auto at = [&](Value *position, Value *soFar) {
      points_.axes[FirstReducedAxis + axis] = position;
      return emitAxis(axis + 1, soFar);
    };
    if (!reduction_.isInterleaved && product(reduction_.extents) <= maxUnrolledTerms) {
      for (int64_t position = 0; position < extent; ++position)
        partial = at(step_.index(position), partial);
      return partial;
    }
    bool isVector = reduction_.isInterleaved && axis + 1 == reduction_.extents.size();
    int64_t width = isVector ? Reduction::lanes : 1;
    partial = step_.loop(extent / width, {partial}, [&](Value *position, const Values &carried) {
      return Values{at(step_.CreateNSWMul(position, step_.index(width)), carried[0])};
    })[0];
    return extent % width == 0 ? partial : combine(partial, lastTerms(extent));
  }

  /// The terms after a row's last whole vector, filled up with the identity.
  Value *lastTerms(int64_t extent) {
    int left = static_cast<int>(extent % Reduction::lanes);
    points_.axes.back() = step_.index(extent - Reduction::lanes);
    ExprEmitter emitter(step_, points_);
    std::vector<int> mask(Reduction::lanes);
    std::iota(mask.begin(), mask.end(), Reduction::lanes - left);
    return step_.CreateShuffleVector(emitter.emit(reduction_.term),
                                     emitter.emit(reduction_.identity()), mask);
  }

  StepEmitter &step_;
  const Reduction &reduction_;
  VectorPoints points_;
};

} // namespace

StepShape emitLoopNest(StepEmitter &step, const Kernel &original) {
  const auto *rowReduction = std::get_if<Reduction>(&original.form);
  bool isInterleaved = rowReduction && rowReduction->isInterleaved;
  Kernel kernel = mergeIntoRows(step.program(), original,
                                isInterleaved ? std::nullopt
                                              : cheapestVectorAxis(step.program(), original, true));
  int lanes = chooseLanes(step, kernel);
  int64_t vectors = ceilDiv(kernel.extents[VectorAxis], lanes);
  int64_t tilesPerRow = ceilDiv(vectors, vectorsPerTile);
  int64_t tileLength = ceilDiv(vectors, tilesPerRow);

  step.forEachTile([&](Value *tile) {
    Value *row = step.CreateUDiv(tile, step.index(tilesPerRow));
    Value *first =
        step.blockStart(step.CreateURem(tile, step.index(tilesPerRow)), tileLength, vectors);
    step.loop(tileLength, {}, [&](Value *position, const Values &) {
      Value *start =
          step.blockStart(step.CreateNSWAdd(first, position), lanes, kernel.extents[VectorAxis]);
      VectorPoints points{{row, start}, VectorAxis, lanes};
      if (const auto *reduction = std::get_if<Reduction>(&kernel.form))
        points.accumulator = ReductionEmitter(step, *reduction, points).emit();
      ExprEmitter(step, points).emitStores(kernel.stores);
      return Values();
    });
  });
  double elements = static_cast<double>(product(kernel.extents)) * product(kernel.reducedExtents());
  return {kernel.extents[RowAxis] * tilesPerRow,
          elements * instructionCount(kernel.expressions()) / (2 * step.target().lanes())};
}

} // namespace qc::cpu
