#include "qc/Kernel/TileLoops.h"

#include "IndexMaps.h"
#include "qc/Kernel/Edits.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

namespace qc {
namespace {

constexpr size_t maxKernels = 8;
/// Less than this stays in the first-level cache anyway, and is not worth a thread.
constexpr int64_t leastBytes = 8 << 10;
/// So that threads end together.
constexpr int64_t wantedTiles = 8;

/// The length near `wanted` that overlaps least. Kernels take rows in pairs, so an odd one counts
/// as a row more.
int64_t evenLength(int64_t extent, int64_t wanted) {
  auto cost = [&](int64_t length) { return ceilDiv(extent, length) * roundUp(length, 2); };
  int64_t best = ceilDiv(extent, ceilDiv(extent, wanted));
  for (int64_t length = best + 1; wanted > 1 && length <= std::min(wanted + 2, extent); ++length)
    if (cost(length) < cost(best))
      best = length;
  return best;
}

/// Vectors would straddle cache lines in long rows of an odd length.
int64_t paddedLength(int64_t length) {
  constexpr int64_t longRow = 100;
  return length >= longRow && length % 8 != 0 ? roundUp(length, 16) : length;
}

/// An axis that runs through all the kernels of a chain: each reads, of what the others write, only
/// its own position along it.
struct SharedAxis {
  Dim extent;
  std::vector<int> inKernel;
  std::map<BufferId, size_t> inBuffer;

  void add(const Kernel &kernel, int axis) {
    inKernel.push_back(axis);
    for (const Store &store : kernel.stores)
      if (auto dim = std::ranges::find(store.index, Expr::axis(axis, extent));
          dim != store.index.end())
        inBuffer[store.buffer] = dim - store.index.begin();
  }

  bool isFollowedBy(const std::vector<Access> &reads, int axis) const {
    return std::ranges::all_of(reads, [&](const Access &read) {
      auto dim = inBuffer.find(read.first);
      return dim != inBuffer.end() && read.second[dim->second] == Expr::axis(axis, extent);
    });
  }
};

struct Chain {
  size_t first;
  std::vector<TilingLimits> limits; // By kernel.
  std::vector<SharedAxis> axes;
  std::set<BufferId> written;

  size_t end() const { return first + limits.size(); }
  bool beats(const Chain &other) const {
    return limits.size() > 1 && end() >= other.end() && axes.size() > other.axes.size();
  }
};

class LoopFormer {
public:
  LoopFormer(Program &program, const std::function<TilingLimits(const Kernel &)> &limitsOf)
      : program_(program), limitsOf_(limitsOf), uses_(program) {}

  std::vector<TileLoop> run() {
    std::vector<TileLoop> loops;
    for (size_t position = 0; position < program_.kernels.size();) {
      Chain chain = chainFrom(position);
      // A kernel such as a mask, which all heads share, must not cost those after it an axis.
      bool isApt = chain.limits.size() > 1 && !chainFrom(position + 1).beats(chain);
      Extents lengths = isApt ? tileLengths(chain) : Extents();
      if (!lengths.empty())
        loops.push_back(cut(chain, lengths));
      position = lengths.empty() ? position + 1 : chain.end();
    }
    return loops;
  }

private:
  Chain chainFrom(size_t first) const {
    Chain chain{first};
    for (bool grows = true;
         grows && chain.end() < std::min(first + maxKernels, program_.kernels.size());)
      grows = extend(chain);
    return chain;
  }

  /// The second kernel settles which axes are shared. A later one that would lose any is left out.
  bool extend(Chain &chain) const {
    const Kernel &kernel = program_.kernels[chain.end()];
    if (std::ranges::any_of(kernel.stores, [&](const Store &store) {
          return program_.buffer(store.buffer).role > BufferRole::Temporary;
        }))
      return false;
    TilingLimits limits = limitsOf_(kernel);
    std::vector<Access> reads = readsOf(kernel);
    std::erase_if(reads, [&](const Access &read) { return !chain.written.contains(read.first); });
    std::vector<SharedAxis> kept;
    for (int axis : limits.axes) {
      auto shared = std::ranges::find_if(chain.axes, [&](const SharedAxis &candidate) {
        return !reads.empty() && candidate.isFollowedBy(reads, axis);
      });
      if (chain.limits.empty() || shared != chain.axes.end())
        kept.emplace_back(chain.limits.empty() ? SharedAxis{kernel.extents[axis]} : *shared)
            .add(kernel, axis);
    }
    if (kept.empty() || (chain.limits.size() > 1 && kept.size() < chain.axes.size()) ||
        std::ranges::any_of(
            reads, [&](const Access &read) { return uses_.storeCounts[indexOf(read.first)] > 1; }))
      return false;
    chain.axes = std::move(kept);
    std::ranges::sort(chain.axes, {}, [](const SharedAxis &axis) { return axis.inKernel[0]; });
    chain.limits.push_back(std::move(limits));
    for (const Store &store : kernel.stores)
      chain.written.insert(store.buffer);
    return true;
  }

  bool staysInside(const Chain &chain, BufferId id) const {
    const Buffer &buffer = program_.buffer(id);
    return buffer.role == BufferRole::Temporary && uses_.lastReaders[indexOf(id)] >= chain.first &&
           uses_.lastReaders[indexOf(id)] < chain.end() && !hasBorder(buffer.layout.border) &&
           std::ranges::all_of(
               chain.axes, [&](const SharedAxis &axis) { return axis.inBuffer.contains(id); });
  }

  /// The shortest part of axis `position` that leaves each contraction the rows that it wants.
  int64_t leastLength(const Chain &chain, size_t position) const {
    int64_t least = 1;
    for (size_t i = 0; i < chain.limits.size(); ++i) {
      const Kernel &kernel = program_.kernels[chain.first + i];
      if (!std::holds_alternative<Contraction>(kernel.form))
        continue;
      std::vector<int> rows = ContractionAxes(kernel).rows;
      if (std::erase(rows, chain.axes[position].inKernel[i]) == 0)
        continue;
      for (size_t outer = 0; outer < position; ++outer)
        std::erase(rows, chain.axes[outer].inKernel[i]);
      int64_t wanted = chain.limits[i].leastRows;
      for (int axis : rows)
        wanted = ceilDiv(wanted, kernel.extents[axis].bounds().highest);
      least = std::max(least, wanted);
    }
    return least;
  }

  /// Of the buffers that more than one of its kernels use.
  int64_t sharedBytes(const Chain &chain) const {
    std::map<BufferId, int> users;
    for (BufferId id : chain.written)
      ++users[id];
    int64_t bytes = 0;
    for (size_t position = chain.first; position < chain.end(); ++position)
      for (BufferId id : program_.kernels[position].reads())
        if (const Buffer &buffer = program_.buffer(id); ++users[id] == 2 && !buffer.contents)
          bytes = saturatingAdd(bytes, saturatingMul(buffer.layout.size, sizeOf(buffer.kind)));
    return bytes;
  }

  /// The longest part of each axis that is cut, from the outermost. None if no loop would gain.
  Extents tileLengths(const Chain &chain) const {
    int64_t bytes = sharedBytes(chain);
    if (bytes < leastBytes)
      return {};
    int64_t room = std::ranges::max(chain.limits, {}, &TilingLimits::cacheBytes).cacheBytes;
    Extents lengths;
    int64_t tiles = 1;
    for (const SharedAxis &axis : chain.axes) {
      // A free batch may turn out to be 1, so it does not count towards the tiles.
      auto [shortest, extent] = axis.extent.bounds();
      bool isLast = &axis == &chain.axes.back();
      bytes = ceilDiv(bytes, extent);
      int64_t length = std::min(room / bytes, (isLast ? extent : shortest) * tiles / wantedTiles);
      lengths.push_back(std::min(std::max(length, leastLength(chain, lengths.size())), extent));
      tiles *= std::max<int64_t>((isLast ? extent : shortest) / lengths.back(), 1);
      if (lengths.back() > 1 || (bytes <= room && tiles >= wantedTiles))
        break;
    }
    return 2 * tiles >= wantedTiles ? lengths : Extents();
  }

  TileLoop cut(const Chain &chain, const Extents &lengths) {
    TileLoop loop{chain.first, chain.end()};
    auto symbol = [&](DimRange range) {
      // The control character keeps it apart from every name that a model would use.
      return loop.symbols.emplace_back(
          Dim::symbol(concat("\x02", chain.first, ".", loop.symbols.size()), range));
    };
    for (size_t i = 0; i < lengths.size(); ++i) {
      const Dim &extent = chain.axes[i].extent;
      int64_t longest = extent.isConstant() ? evenLength(extent.value(), lengths[i]) : lengths[i];
      Dim count = ceilDiv(extent, longest);
      Dim length = extent.isConstant() || longest == 1 ? Dim(longest) : symbol({1, longest});
      loop.cuts.push_back(
          {extent, count, symbol({0, extent.bounds().highest - length.bounds().lowest}), length});
    }
    loop.scratchBytes = roundUp(std::ssize(loop.symbols) * sizeof(int64_t), MemoryPlan::alignment);
    for (BufferId id : chain.written)
      if (staysInside(chain, id))
        shrink(chain, loop, id);
    for (size_t position = loop.first; position < loop.end; ++position) {
      loop.multiplyAdds = loop.multiplyAdds + multiplyAddsOf(program_.kernels[position]);
      narrowToTile(chain, loop, position);
    }
    return loop;
  }

  void shrink(const Chain &chain, TileLoop &loop, BufferId id) {
    Buffer &buffer = program_.buffer(id);
    std::optional<int> innermost;
    for (int dim = 0; dim < std::ssize(buffer.shape); ++dim)
      if (buffer.layout.strides[dim] == 1 && buffer.shape[dim] != 1)
        innermost = dim;
    for (size_t i = 0; i < loop.cuts.size(); ++i)
      buffer.shape[chain.axes[i].inBuffer.at(id)] = loop.cuts[i].length;
    Shape room = buffer.shape;
    if (innermost)
      room[*innermost] = paddedLength(room[*innermost].bounds().highest);
    buffer.layout = Layout::fixed(room, innermost);
    loop.scratchOffsets[id] = loop.scratchBytes;
    loop.scratchBytes += roundUp(buffer.layout.size * sizeOf(buffer.kind), MemoryPlan::alignment);
  }

  void narrowToTile(const Chain &chain, const TileLoop &loop, size_t position) {
    Kernel &kernel = program_.kernels[position];
    auto axisOf = [&](size_t cut) { return chain.axes[cut].inKernel[position - loop.first]; };
    for (size_t i = 0; i < loop.cuts.size(); ++i)
      kernel.extents[axisOf(i)] = loop.cuts[i].length;
    Exprs local = allAxesOf(kernel);
    Exprs whole = local;
    for (size_t i = 0; i < loop.cuts.size(); ++i)
      whole[axisOf(i)] = local[axisOf(i)] + loop.cuts[i].start;
    moveAxes(kernel, whole);
    changeIndices(kernel, [&](BufferId id, Exprs &index) {
      for (size_t i = 0; i < loop.cuts.size() && loop.scratchOffsets.contains(id); ++i)
        index[chain.axes[i].inBuffer.at(id)] = local[axisOf(i)];
    });
  }

  Program &program_;
  const std::function<TilingLimits(const Kernel &)> &limitsOf_;
  BufferUses uses_;
};

} // namespace

BufferUses::BufferUses(const Program &program)
    : lastReaders(program.buffers.size()), storeCounts(program.buffers.size()) {
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    for (BufferId id : program.kernels[position].reads())
      lastReaders[indexOf(id)] = position;
    for (const Store &store : program.kernels[position].stores)
      ++storeCounts[indexOf(store.buffer)];
  }
  for (const Observed &observed : program.observed)
    lastReaders[indexOf(observed.buffer)] = program.kernels.size();
}

std::vector<TileLoop> formTileLoops(Program &program,
                                    const std::function<TilingLimits(const Kernel &)> &limitsOf) {
  return LoopFormer(program, limitsOf).run();
}

Dim multiplyAddsOf(const Kernel &kernel) {
  if (!std::holds_alternative<Contraction>(kernel.form))
    return 0;
  return elementCount(kernel.extents) * elementCount(kernel.reducedExtents());
}

} // namespace qc
