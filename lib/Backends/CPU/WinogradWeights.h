// The weights of a Winograd convolution, transformed ahead of time.
#pragma once

#include "WinogradPlan.h"
#include "qc/Kernel/WeightMatrix.h"

namespace qc::cpu {

/// The furthest from zero that a sum can be, for bytes with this offset.
int64_t largestSumOf(const WeightMatrix &weights, int32_t inputOffset);

/// For each panel, the steps of each point. The last panel has only as many vectors as it needs.
Tensor packWinogradWeights(const WinogradPlan &plan, const WeightMatrix &weights, int lanes);

/// Each column's starting sum, times the plan's factor.
Tensor packWinogradStarts(const WinogradPlan &plan, const WeightMatrix &weights, int lanes);

} // namespace qc::cpu
