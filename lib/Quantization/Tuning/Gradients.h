// Adds to a float graph the nodes that say how its values move some of its results.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// By value: a value of the same shape, or nothing.
using Gradients = std::vector<std::optional<ValueId>>;

/// Extends `graph`, which has no composite ops, from `seeds` back to the values of `wanted`. A seed
/// is the gradient at its own value. The gradient does not pass through bodies or through the few
/// ops that have no rule here, and those of resizing and LRN are approximate.
Gradients addGradients(Graph &graph, Gradients seeds, const ValueIds &wanted);

} // namespace qc
