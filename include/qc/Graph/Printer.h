// Dumps of a graph for people to read.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// One line for each input, constant, node and output.
std::string toText(const Graph &graph);
/// Input for Graphviz's `dot`.
std::string toGraphviz(const Graph &graph);

} // namespace qc
