// The code generator of each kernel form.
#pragma once

#include "ExprEmitter.h"

namespace qc {
struct TilingLimits;
} // namespace qc

namespace qc::cpu {

/// Any but a control.
StepShape emitKernel(StepEmitter &step, const Kernel &kernel);
StepShape emitBorder(StepEmitter &step, const Contraction::Operand &input);

TilingLimits tilingLimitsOf(const Program &program, const Kernel &kernel);
StepShape emitTileLoop(StepEmitter &step, ModuleState &state, const TileLoop &loop);

/// A map or a reduction.
StepShape emitLoopNest(StepEmitter &step, const Kernel &original);
/// Nothing, and no code, unless the kernel is a map that turns its data over.
std::optional<StepShape> emitTransposingMap(StepEmitter &step, const Kernel &kernel);
StepShape emitSequence(StepEmitter &step, const Kernel &kernel);

/// Whether lanes should run along a reduction's last axis, so that it takes one point at a time.
bool vectorizesAlongTerms(const Program &program, const Kernel &kernel);
/// The accumulator at `points`, whose axes come just before the reduction's own.
Value *emitReduction(StepEmitter &step, const Reduction &reduction, const VectorPoints &points,
                     bool isAlongTerms);

/// Contractions, in the forms that scheduleForCpu() leaves. The weights are constant in a packed
/// product, and computed in a streamed one.
StepShape emitPackedProduct(StepEmitter &step, const Kernel &kernel);
StepShape emitStreamedProduct(StepEmitter &step, const Kernel &kernel);
/// Nothing, and no code, unless each output channel reads just its own input channel.
std::optional<StepShape> emitDepthwise(StepEmitter &step, const Kernel &kernel);

} // namespace qc::cpu
