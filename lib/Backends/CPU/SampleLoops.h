// Takes a batch through a stretch of kernels one sample at a time, where its tensors together would
// overflow the caches. What only those kernels use shrinks to one sample.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc::cpu {

/// For a program that has its layouts.
void loopOverSamples(Program &program);

} // namespace qc::cpu
