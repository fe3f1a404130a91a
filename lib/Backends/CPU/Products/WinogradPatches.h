// Winograd's transforms of one patch, as code for a vector of channels.
#pragma once

#include "StepEmitter.h"
#include "WinogradPlan.h"

namespace qc::cpu {

/// By row and column within the patch.
using PatchLoad = std::function<Value *(int, int)>;
using PatchStore = std::function<void(int, int, Value *)>;

/// From bytes that are widened to 16 bits, to points.
void transformInputPatch(StepEmitter &step, const WinogradPlan &plan, const PatchLoad &load,
                         const PatchStore &store);
/// From each point's products to the exact sums.
void transformOutputPatch(StepEmitter &step, const WinogradPlan &plan, const PatchLoad &load,
                          const PatchStore &store);

/// Makes row `y` of the points of `width` registers of columns, from packWinogradTaps() at `taps`.
/// Each lies as in packWinogradWeights(), and plan.madePointBytes() after the last.
void transformWeightRow(StepEmitter &step, const WinogradPlan &plan, int y, int width, Value *taps,
                        Value *firstColumn, Value *points);

} // namespace qc::cpu
