// Finds the nodes of a graph that its outputs need, and an order in which they can run.
#pragma once

#include "Format/Model.h"

namespace qc::onnx {

/// Keeps the file's order as far as that is valid. Refuses cycles, and tensors that are defined
/// twice or never.
Result<std::vector<const Operation *>> schedule(const Body &body, const Texts &outerTensors = {});

} // namespace qc::onnx
