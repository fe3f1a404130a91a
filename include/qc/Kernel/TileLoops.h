// Fusion across kernels. Neighbours that work on the same rows run one tile after the other, and
// what only they read shrinks to the size of a tile: the scores of attention, the centered rows of
// a normalization. A thread takes a tile through all of them without waiting for any other.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc {

struct TileLoop {
  /// An axis that is cut into `count` parts of equal `length`. The last overlaps its neighbour.
  struct Cut {
    Dim extent;
    Dim count;
    /// The present part's, as the kernels see them: symbols, or a constant length.
    Dim start;
    Dim length;
  };

  size_t first; ///< Of its kernels, each of which computes the present tile.
  size_t end;
  std::vector<Cut> cuts;
  Dim multiplyAdds; ///< Of all tiles, without their overlap.

  /// Each thread's scratch memory holds these symbols, as int64 values, and then the buffers.
  Shape symbols;
  std::map<BufferId, int64_t> scratchOffsets;
  int64_t scratchBytes = 0;
};

/// What a backend knows of a kernel.
struct TilingLimits {
  /// The axes that it may cut. None keeps the kernel out of every loop.
  std::vector<int> axes;
  /// A contraction reads its weights once for each tile, so it wants this many rows in one.
  int64_t leastRows = 1;
  /// For the memory that a tile passes on.
  int64_t cacheBytes = 0;
};

/// By buffer. An observer counts as a reader after the last kernel.
struct BufferUses {
  std::vector<size_t> lastReaders;
  std::vector<int> storeCounts;

  explicit BufferUses(const Program &program);
};

/// For a program that has its layouts.
std::vector<TileLoop> formTileLoops(Program &program,
                                    const std::function<TilingLimits(const Kernel &)> &limitsOf);

Dim multiplyAddsOf(const Kernel &kernel);

} // namespace qc
