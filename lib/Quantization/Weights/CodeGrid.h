// The codes that a row of weights may take, and the scale that suits it.
#pragma once

#include "qc/Quantization/Parameters.h"

#include <span>

namespace qc {

/// See ProductFormat::runLength.
inline constexpr float safeRunSum = 128;

struct CodeGrid {
  float lowest;
  float highest;
  /// 0 for no bound.
  int runLength;
  /// How many weights of a row belong to one position of the window.
  int64_t inputs;

  /// Where the run that starts at `first` ends, in a row of `depth` weights. Within a run, pairs
  /// alternate between the two lanes.
  int64_t endOfRun(int64_t first, int64_t depth) const {
    if (runLength < 2)
      return std::min(first + 2, depth);
    return std::min(first + 4 * runLength, (first / inputs + 1) * inputs);
  }
};

/// The scale with the least error of rounding and of pulling runs back to their bound, for rows of
/// `importance.size()` weights. An error in weight k costs `importance[k]` times its square.
double bestScale(std::span<const float> rows, std::span<const float> importance,
                 const CodeGrid &grid);

/// For a few weights and few codes: of the scale that just holds them and some that clip them, the
/// one with the least squared error.
float bestBlockScale(std::span<const float> block, const CodeGrid &grid, Schema schema);

/// Half to even, below 2^22.
inline float roundSteps(float steps) {
  constexpr float rounder = 0x1.8p23F;
  return steps + rounder - rounder;
}

} // namespace qc
