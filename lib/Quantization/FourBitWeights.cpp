// Rounds a matrix to 4-bit codes, with a scale for each block of a row.
#include "Weights.h"

#include "qc/Tensor/Codes.h"

#include <cmath>

namespace qc {
namespace {

constexpr float lowestCode = -8;
constexpr float highestCode = 7;

/// Of the scale that just holds the block and some that clip it, the one with the least error.
float scaleFor(std::span<const float> block, Schema schema) {
  // Adding and removing this rounds half to even.
  constexpr float rounder = 0x1.8p23F;
  auto [least, most] = std::ranges::minmax(block);
  double reach = std::max(least / lowestCode, most / highestCode);
  float best = 1;
  double leastError = HUGE_VAL;
  for (double share : {1.0, 0.96, 0.92, 0.88, 0.84, 1.04}) {
    float scale = legalScale(reach > 0 ? reach * share : 1, schema);
    float reciprocal = 1 / scale;
    float squares = 0;
    for (float weight : block) {
      float steps = weight * reciprocal;
      float error = std::min(std::max(steps, lowestCode), highestCode) + rounder - rounder - steps;
      squares += error * error;
    }
    if (double error = double{squares} * scale * scale; error < leastError) {
      leastError = error;
      best = scale;
    }
  }
  return best;
}

} // namespace

Tensor encodeFourBitWeights(const Tensor &matrix, int64_t blockSize, Schema schema) {
  Quantization grid{.axis = 1, .blockSize = blockSize, .isBlocked = true, .isFourBit = true};
  int64_t depth = matrix.extents()[1];
  for (int64_t row = 0; row < matrix.size(); row += depth)
    for (int64_t first = 0; first < depth; first += blockSize)
      grid.scales.push_back(scaleFor(
          matrix.values<float>().subspan(row + first, std::min(blockSize, depth - first)), schema));
  grid.offsets.resize(grid.scales.size());
  return quantizeTensor(matrix, grid);
}

} // namespace qc
