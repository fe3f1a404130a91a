// The reference for contractions.
#pragma once

#include "Evaluator.h"

namespace qc {

/// The accumulator at every point of a contraction kernel, in row-major order.
std::vector<Scalar> contractionSums(const Program &program, const Memory &memory,
                                    const Kernel &kernel);

} // namespace qc
