// Turns a graph into a Model.
#pragma once

#include "Format/Model.h"
#include "qc/Graph/Graph.h"

namespace qc::onnx {

/// The model has the lowest opset from 13 on that serves.
Result<Model> exportGraph(const Graph &graph);

} // namespace qc::onnx
