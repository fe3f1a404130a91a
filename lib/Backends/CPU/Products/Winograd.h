// Exact integer Winograd convolution. A batch of patches goes through its three stages in the
// thread's scratch memory: the input's transform, a product for each point, and the output's
// transform with the kernel's stores.
#pragma once

#include "ProductPlan.h"
#include "StepEmitter.h"

namespace qc::cpu {

/// Nothing, and no code, unless the kernel is a 3x3 convolution of bytes with a stride of 1, and
/// this is exact for it and faster than the direct product.
std::optional<StepShape> emitWinograd(StepEmitter &step, const Kernel &kernel,
                                      const ProductProblem &product, double directCycles);

} // namespace qc::cpu
