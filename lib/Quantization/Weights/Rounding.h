// Rounds weights one at a time, and lets those that follow make up for each error (GPTQ).
#pragma once

#include "Weights/CodeGrid.h"
#include "Weights/Matrices.h"

namespace qc {

/// Some rows of one group, side by side: weight k of row n is at k * width + n.
struct WeightTile {
  int64_t width;
  std::vector<float> weights;
  /// A line of scales for each `blockSize` weights of a row.
  std::vector<float> scales;
  int64_t blockSize;
};

struct RoundedTile {
  /// Laid out as the weights are.
  std::vector<float> codes;
  /// For each row, the sum of each error's square times its importance.
  std::vector<double> noise;
};

/// `blocks` are the factored second moments of what the weights multiply, and `importance` their
/// pivots. With no blocks, only the neighbours in a window are taken to be alike. Zeros stay zeros,
/// so that pruned weights remain sparse.
RoundedTile roundTile(WeightTile tile, const CodeGrid &grid, std::span<const LowerTriangle> blocks,
                      std::span<const float> importance);

} // namespace qc
