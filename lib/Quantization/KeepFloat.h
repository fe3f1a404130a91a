// Finds the nodes that the user wants left in float.
#pragma once

#include "qc/Graph/Graph.h"

#include <unordered_set>

namespace qc {

using NodeSet = std::unordered_set<const Node *>;

/// See QuantizeOptions::keepFloat. A pattern that matches nothing is an error.
Result<NodeSet> matchNodes(const Graph &graph, std::span<const std::string> patterns);

} // namespace qc
