// The code generator of each kernel form.
#pragma once

#include "StepEmitter.h"

namespace qc::cpu {

/// A map or a reduction.
StepShape emitLoopNest(StepEmitter &step, const Kernel &kernel);

/// Whether one of the next two can take the contraction. Any other runs as a reduction.
bool canPackWeights(const Program &program, const Contraction &contraction);
StepShape emitMatrixProduct(StepEmitter &step, const Kernel &kernel);
/// Nothing, and no code, unless each output channel reads just its own input channel.
std::optional<StepShape> emitDepthwise(StepEmitter &step, const Kernel &kernel);

} // namespace qc::cpu
