// Copies a backend's tensors into an order that no backend chose, so that sums over them repeat.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

/// Row-major but for `axis`, which goes last. What is not finite becomes 0.
void copyWithAxisLast(TensorView view, int axis, Floats &copy);

} // namespace qc
