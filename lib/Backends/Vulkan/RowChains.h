// Fusion across kernels. A row reduction and the kernels after it that stay within the same rows
// become one shader with a workgroup to a row, and pass their values on in shared memory. So a
// softmax, or a normalization with the quantization after it, is one dispatch.
#pragma once

#include "qc/Kernel/TileLoops.h"

namespace qc::vulkan {

struct RowChain {
  /// Its scratch buffers are the ones in shared memory.
  TileLoop loop;
  /// The rows are this many of each kernel's axes, from the first on, less those of extent 1.
  size_t rowRank;
  Dim rows;
  int64_t rowLength; ///< A typical one.
};

/// For a program that has its layouts.
std::vector<RowChain> formRowChains(Program &program);

/// The kernel's first `count` axes that are longer than 1, or as many as it has.
std::vector<int> leadingAxes(const Kernel &kernel, size_t count);
bool readsAlongLastAxis(const Program &program, const Kernel &reduction);

} // namespace qc::vulkan
