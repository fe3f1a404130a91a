// Finds the axis along which each tensor's channels lie.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// By value. A product tells the axis of its input and of its result, and other nodes hand their
/// operand's on while it keeps its place and size. Only a fixed dimension is a channel axis.
std::vector<std::optional<int>> findChannelAxes(const Graph &graph);

} // namespace qc
