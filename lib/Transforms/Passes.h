// The passes that prepare() repeats. Each sets `changed` if it rewrote anything.
#pragma once

#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc {

/// Evaluates nodes that read only constants, and removes those that change nothing.
Result<Graph> foldConstants(const Graph &graph, bool &changed);

/// Leaves out the sizes of free dimensions that no window fits, where that shortens a formula.
Graph raiseLeastSizes(Graph graph);

/// Applies the rules of Rules.h. A quantized model keeps its spelling of layers, and so its bits.
Result<Graph> applyRules(const Graph &graph, bool joinsLayers, bool &changed);

/// Adds a FullyConnected or a Conv with constant weights as MatMuls, and returns the last node,
/// which is still to be added. The bias is added in float32.
Result<NodeSpec> lowerProduct(Graph &target, const NodeSpec &product, const Shape &resultShape);

/// Puts the body that an If's constant condition picks in its place.
Status inlineBranch(Rewriter &rewriter, const Node &node, const NodeSpec &spec);
/// Moves the constants that an If or a Loop hands to its bodies into them.
Status sinkConstants(const Graph &graph, NodeSpec &spec, bool &changed);
/// Renames values in bodies until a profile can tell all apart by name.
Result<Graph> separateNames(Graph graph);

} // namespace qc
