// Changes to a Model that come before its import.
#pragma once

#include "Format/Model.h"
#include "qc/Onnx/Onnx.h"

namespace qc::onnx {

/// Makes initializers the only constants: Constant nodes become initializers, and inputs that have
/// an initializer stop being inputs.
void gatherConstants(Body &model);

/// Sets the model's outputs and the shapes and values of its inputs.
Status applyOptions(Model &model, const LoadOptions &options);

/// Inputs, then node outputs, then initializers.
std::vector<std::string> tensorNames(const Body &model);

} // namespace qc::onnx
