// Replaces the nodes that take several ONNX nodes, in forms that prepare() joins again.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc::onnx {

/// Afterwards there is no Swish, and each FullyConnected multiplies two matrices.
Result<Graph> spellOut(const Graph &graph);

} // namespace qc::onnx
