#include "RowChains.h"

#include "DeviceClass.h"
#include "qc/Support/Arithmetic.h"

namespace qc::vulkan {
namespace {

constexpr size_t maxKernels = 8;
/// A shorter row leaves most of a workgroup idle, and a longer one wants several.
constexpr int64_t shortestRow = 32;
constexpr int64_t longestRow = 16384;
constexpr int64_t sharedBytes = deviceClasses.back().abilities.sharedBytes;
/// For the partial results of a workgroup of 256.
constexpr int64_t bytesPerTermByte = 256;

template <typename T>
std::vector<T> withoutDims(const std::vector<T> &items, const std::vector<size_t> &dims) {
  std::vector<T> rest;
  for (size_t dim = 0; dim < items.size(); ++dim)
    if (std::ranges::count(dims, dim) == 0)
      rest.push_back(items[dim]);
  return rest;
}

/// Shared memory is read and written in whole words.
ElemKind sharedKindOf(ElemKind kind) { return sizeOf(kind) < 4 ? ElemKind::Int32 : kind; }

struct Chain {
  size_t first;
  size_t end;
  Shape rows;
  /// Of each buffer that it writes, the dimensions that follow the rows. Fewer if not all do.
  std::map<BufferId, std::vector<size_t>> rowDims;
  /// Those of them that it reads too.
  std::set<BufferId> passed;
  int64_t bytes = 0;
};

class ChainFormer {
public:
  explicit ChainFormer(Program &program) : program_(program), uses_(program) {}

  std::vector<RowChain> run() {
    std::vector<RowChain> chains;
    for (size_t position = 0; position < program_.kernels.size(); ++position)
      if (Chain chain = chainFrom(position); chain.end > position + 1) {
        chains.push_back(passInSharedMemory(chain));
        position = chain.end - 1;
      }
    return chains;
  }

private:
  Chain chainFrom(size_t first) const {
    const Kernel &kernel = program_.kernels[first];
    Chain chain{first, first};
    if (!std::holds_alternative<Reduction>(kernel.form) ||
        product(capacityOf(kernel.reducedExtents())) < shortestRow ||
        !readsAlongLastAxis(program_, kernel))
      return chain;
    for (int axis : leadingAxes(kernel, kernel.rank()))
      chain.rows.push_back(kernel.extents[axis]);
    while (chain.end < std::min(first + maxKernels, program_.kernels.size()))
      if (std::optional<Chain> longer = extended(chain))
        chain = *longer;
      else
        break;
    return chain;
  }

  /// Whether a workgroup can do the kernel's share of one row.
  bool worksOnRows(const Kernel &kernel, const Shape &rows) const {
    std::vector<int> axes = leadingAxes(kernel, rows.size());
    Shape within = kernel.extents;
    Shape along;
    for (int axis : axes)
      along.push_back(std::exchange(within[axis], 1));
    const auto *reduction = std::get_if<Reduction>(&kernel.form);
    bool hasForm = reduction ? reduction->isInterleaved && elementCount(within) == 1
                             : std::holds_alternative<Map>(kernel.form);
    return hasForm && along == rows &&
           product(capacityOf(reduction ? reduction->extents : within)) <= longestRow &&
           std::ranges::all_of(kernel.stores, [&](const Store &store) {
             return program_.buffer(store.buffer).role <= BufferRole::Temporary;
           });
  }

  std::optional<Chain> extended(Chain chain) const {
    const Kernel &kernel = program_.kernels[chain.end++];
    if (!worksOnRows(kernel, chain.rows))
      return std::nullopt;
    Exprs row;
    for (int axis : leadingAxes(kernel, chain.rows.size()))
      row.push_back(Expr::axis(axis, kernel.extents[axis]));
    bool staysInRow = true;
    bool isFed = chain.end == chain.first + 1;
    forEachNode(kernel.expressions(), [&](const Expr &node) {
      if (node.op() != ExprOp::Load || !chain.rowDims.contains(node.buffer()))
        return;
      const std::vector<size_t> &dims = chain.rowDims.at(node.buffer());
      isFed = true;
      staysInRow &=
          uses_.storeCounts[indexOf(node.buffer())] == 1 &&
          std::ranges::equal(dims, row, {}, [&](size_t dim) { return node.operand(dim); });
      if (const Buffer &buffer = program_.buffer(node.buffer());
          chain.passed.insert(node.buffer()).second)
        chain.bytes +=
            Layout::fixed(withoutDims(buffer.shape, dims)).size * sizeOf(sharedKindOf(buffer.kind));
    });
    if (const auto *reduction = std::get_if<Reduction>(&kernel.form))
      chain.bytes += bytesPerTermByte * sizeOf(sharedKindOf(reduction->term.kind()));
    for (const Store &store : kernel.stores) {
      std::vector<size_t> &dims = chain.rowDims[store.buffer];
      for (const Expr &axis : row)
        if (auto found = std::ranges::find(store.index, axis); found != store.index.end())
          dims.push_back(found - store.index.begin());
    }
    return isFed && staysInRow && chain.bytes <= sharedBytes ? std::optional(chain) : std::nullopt;
  }

  RowChain passInSharedMemory(const Chain &chain) {
    const Kernel &first = program_.kernels[chain.first];
    Dim length = elementCount(first.reducedExtents());
    RowChain formed{{chain.first, chain.end},
                    chain.rows.size(),
                    elementCount(chain.rows),
                    typicalExtents({1, length})[1]};
    for (BufferId id : chain.passed) {
      const Buffer &whole = program_.buffer(id);
      const std::vector<size_t> &dims = chain.rowDims.at(id);
      BufferId row = program_.addBuffer(whole.name + "/row", BufferRole::Temporary,
                                        sharedKindOf(whole.kind), withoutDims(whole.shape, dims));
      program_.buffer(row).range = whole.range;
      formed.loop.scratchOffsets[row] = 0;
      for (Kernel &kernel : std::span(program_.kernels).first(chain.end).subspan(chain.first))
        redirect(kernel, id, row, dims, uses_.lastReaders[indexOf(id)] >= chain.end);
    }
    return formed;
  }

  void redirect(Kernel &kernel, BufferId whole, BufferId row, const std::vector<size_t> &dims,
                bool keepsWhole) const {
    kernel.changeExpressions([&](const Expr &root) {
      return rebuild(root, [&](const Expr &node) {
        return node.op() == ExprOp::Load && node.buffer() == whole
                   ? cast(node.kind(), program_.load(row, withoutDims(node.operands(), dims)))
                   : node;
      });
    });
    auto store = std::ranges::find(kernel.stores, whole, &Store::buffer);
    if (store == kernel.stores.end())
      return;
    Store shared{row, withoutDims(store->index, dims),
                 cast(program_.buffer(row).kind, store->value)};
    if (!keepsWhole)
      kernel.stores.erase(store);
    kernel.stores.push_back(shared);
  }

  Program &program_;
  BufferUses uses_;
};

} // namespace

std::vector<int> leadingAxes(const Kernel &kernel, size_t count) {
  std::vector<int> axes;
  for (int axis = 0; axis < kernel.rank() && axes.size() < count; ++axis)
    if (kernel.extents[axis] != 1)
      axes.push_back(axis);
  return axes;
}

bool readsAlongLastAxis(const Program &program, const Kernel &reduction) {
  const auto &[extents, combine, term, isInterleaved] = std::get<Reduction>(reduction.form);
  int last = reduction.rank() + static_cast<int>(extents.size()) - 1;
  bool found = false;
  forEachNode({&term, 1}, [&](const Expr &node) {
    found |= node.op() == ExprOp::Load && !extents.empty() &&
             program.buffer(node.buffer()).layout.offsetOf(node.operands()).strideAlong(last) == 1;
  });
  return found;
}

std::vector<RowChain> formRowChains(Program &program) { return ChainFormer(program).run(); }

} // namespace qc::vulkan
