// Changes to a fused program that suit a GPU and change no result.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc::vulkan {

/// A reduction with few points and very many terms would keep one workgroup busy and the rest idle.
/// Where its terms may be regrouped, it becomes one kernel for the parts and one that joins them.
void splitLongReductions(Program &program);

/// Lowering adds wide integers as float64, which a CPU converts faster and many GPUs lack.
void addIntegersAsIntegers(Kernel &kernel);

/// Whether stretches of its terms may be combined apart, and their results then in order.
bool isAssociative(const Program &program, const Reduction &reduction);

} // namespace qc::vulkan
