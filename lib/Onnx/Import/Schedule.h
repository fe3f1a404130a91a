// Finds the nodes of a model that given tensors need, and an order in which they can run.
#pragma once

#include "Format/Model.h"

namespace qc::onnx {

/// Keeps the file's order as far as that is valid. Refuses cycles, and tensors that are defined
/// twice or never.
Result<std::vector<const Operation *>> schedule(const Model &model,
                                                const std::vector<std::string> &outputs);

} // namespace qc::onnx
