// A number as a tensor of any kind.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

/// As Cast would give it: integers saturate, and NaN becomes 0.
Tensor scalarOfKind(ElemKind kind, double value);

} // namespace qc
