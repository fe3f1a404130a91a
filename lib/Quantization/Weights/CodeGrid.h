// The codes that a row of weights may take, and the scale that suits it.
#pragma once

#include "qc/Quantization/Parameters.h"

#include <span>

namespace qc {

/// See ProductFormat::runLength.
inline constexpr float safeRunSum = 128;

/// Half to even, below 2^22.
inline float roundSteps(float steps) {
  constexpr float rounder = 0x1.8p23F;
  return steps + rounder - rounder;
}

/// Within a run, pairs of weights alternate between the two lanes.
inline int laneOf(int64_t weight) { return static_cast<int>(weight / 2 % 2); }

struct CodeGrid {
  float lowest;
  float highest;
  /// 0 for no bound.
  int runLength;
  /// How many weights of a row belong to one position of the window.
  int64_t inputs;
  /// After how many weights a run must end.
  int64_t stretch = inputs;

  /// Where the run that starts at `first` ends, in a row of `depth` weights.
  int64_t endOfRun(int64_t first, int64_t depth) const {
    if (runLength < 2)
      return std::min(first + 2, depth);
    return std::min(first / 2 * 2 + 4 * runLength, (first / stretch + 1) * stretch);
  }

  /// The common factor of a lane's codes, where those of one sign would sum to `load`. Shrinking
  /// them a little costs less than the next factor would.
  float multiplierFor(float load) const {
    constexpr float slackPerStep = 0.125F;
    return std::max(roundSteps(load / (safeRunSum + slackPerStep * runLength) + 0.5F), 1.0F);
  }
};

/// The scale with the least error of rounding and of pulling pairs back to their bound, for rows of
/// `importance.size()` weights. An error in weight k costs `importance[k]` times its square.
double bestScale(std::span<const float> rows, std::span<const float> importance,
                 const CodeGrid &grid);

/// How far a depthwise window's weights or codes fill the bounds of a safe one, which are at 1.
float windowLoad(std::span<const float> window);

/// For a few weights and few codes: of the scale that just holds them and some that clip them, the
/// one with the least squared error.
float bestBlockScale(std::span<const float> block, const CodeGrid &grid, Schema schema);

} // namespace qc
