// The reference for contractions.
#pragma once

#include "Evaluator.h"

namespace qc {

/// Gives the accumulator at every point of a contraction kernel, in row-major order.
using ContractionSums = std::function<std::vector<Scalar>()>;

/// For the sizes that `memory` has now. The arguments outlive the result.
ContractionSums contractionSums(const Program &program, const Memory &memory, const Kernel &kernel);

} // namespace qc
