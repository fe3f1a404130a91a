// Cheaper forms of Swish, Gelu and Exp, for values that an 8-bit product has made. Such a value
// carries far more error than these forms add, and they would otherwise cost more than the product.
#pragma once

#include "NodeLowering.h"

namespace qc {

/// False, and no kernel, unless the node takes a cheaper form.
bool lowerRoughly(const Graph &graph, NodeLowering &node);

} // namespace qc
