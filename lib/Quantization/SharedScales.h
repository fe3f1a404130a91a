// Evens out weights that cannot have a scale for each channel of their product's result.
#pragma once

#include "KeepFloat.h"

namespace qc {

/// Those are a grouped transposed convolution's, a stack of matrices, and a matrix on the left.
/// Where their channels differ greatly, each is divided by a factor, and a Mul after the product
/// restores it. The result computes what `graph` does; `keptNodes` are left as they are.
Result<Graph> evenOutSharedScales(const Graph &graph, const NodeSet &keptNodes);

} // namespace qc
