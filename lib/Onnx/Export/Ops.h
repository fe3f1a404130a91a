// The ONNX node that stands for each op of the op table.
#pragma once

#include "Export/ModelWriter.h"
#include "qc/Graph/Graph.h"

namespace qc::onnx {

/// `inputs` name the real values of the node's operands. The result has no name and no outputs yet.
Result<Operation> exportNode(ModelWriter &writer, const Graph &graph, const Node &node,
                             std::vector<std::string> inputs);
/// Whether exportNode() knows the op.
bool hasSpelling(std::string_view op);

} // namespace qc::onnx
