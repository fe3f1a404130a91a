// The functions through which both product shaders reach their operands and their results.
#pragma once

#include "Product.h"
#include "Shader.h"

namespace qc::vulkan {

struct ProductBlocks {
  int64_t rows;
  int64_t columns;
  int64_t threads;
  /// Of the depth in one step: floats, or a multiple of four integers.
  int64_t stepLength;
  /// The most columns that finish() may take at once.
  int64_t widest;
};

/// Writes locateInput(), locateWeights(), loadInput(), loadWeights(), loadMasks() and finish(), and
/// defines the sizes that go with them. Returns the number of workgroups.
Dim writeProductFunctions(Shader &shader, const Product &product, const ProductBlocks &blocks);

} // namespace qc::vulkan
