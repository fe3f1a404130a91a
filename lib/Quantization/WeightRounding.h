// Rounds weights to int8 codes whose 16-bit partial sums cannot overflow.
#pragma once

#include "qc/Quantization/Parameters.h"

namespace qc {

/// AVX2 multiplies two neighbouring weights by two bytes and adds the products in one 16-bit lane.
/// A run is `runLength` such pairs that are summed before the lane is widened. It is safe for every
/// input if its positive codes sum to at most this, and its negative ones to at least minus this.
inline constexpr int safeRunSum = 128;
inline constexpr int largestWeightCode = 127;

/// Weights that share a scale. Each row is the reduction of one output channel.
struct WeightRows {
  std::span<const float> weights;
  int64_t rowLength;
  /// A row is this many equal parts, one for each position of a convolution's window.
  int64_t window;
};

struct RoundingRules {
  Schema schema;
  /// 0 for no bound.
  int runLength;
  /// The scale is no smaller.
  double leastScale;
};

/// Fills `codes` and returns their scale: of those between the one that just holds the largest
/// weight and the one at which every run is safe as it is, the one with the least squared error.
/// Neighbouring inputs are alike, so the errors across each window are then made to cancel.
float roundWeights(WeightRows rows, const RoundingRules &rules, std::span<int8_t> codes);

} // namespace qc
