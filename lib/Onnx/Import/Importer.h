// Turns a Model into a graph.
#pragma once

#include "Format/Model.h"
#include "qc/Onnx/Onnx.h"

namespace qc::onnx {

/// The graph is not prepared: it still holds shape arithmetic, and constants that nothing reads.
Result<Graph> importModel(Model model, const LoadOptions &options);
/// A graph of the inputs alone.
Result<Graph> importInputs(Model model, const LoadOptions &options);

} // namespace qc::onnx
