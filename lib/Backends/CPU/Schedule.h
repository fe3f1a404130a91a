// The passes that make a lowered program ready for the CPU's code generators.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc::cpu {

/// Fuses and lays out. Each contraction that remains has one of two forms; others become
/// reductions.
/// - Constant weights, and a float32, uint8 or int16 input.
/// - Computed weights in a matrix product: float32, or integers of up to 16 bits.
void scheduleForCpu(Program &program);

} // namespace qc::cpu
