// The weights of a Winograd convolution, as a model holds them.
#pragma once

#include "WinogradPlan.h"
#include "qc/Kernel/WeightMatrix.h"

namespace qc::cpu {

/// The furthest from zero that a sum can be, for bytes with this offset.
int64_t largestSumOf(const WeightMatrix &weights, int32_t inputOffset);

/// For each panel, the steps of each point. The last panel has only as many vectors as it needs.
Tensor packWinogradWeights(const WinogradPlan &plan, const WeightMatrix &weights, int lanes);

/// For a plan that transforms weights as it runs. Each strip of columns has, for each step and tap,
/// two channels of each column. No target has another layout, so a library holds them once.
Tensor packWinogradTaps(const WinogradPlan &plan, const WeightMatrix &weights);

inline constexpr int64_t winogradTapBytes = 2 * stripColumns;
inline constexpr int64_t winogradStepBytes = 9 * winogradTapBytes;

/// Each column's starting sum, times the plan's factor.
Tensor packWinogradStarts(const WinogradPlan &plan, const WeightMatrix &weights, int lanes);

} // namespace qc::cpu
