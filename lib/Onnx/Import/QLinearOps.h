// Ops that take codes with their scales and zero points, as ONNX Runtime's QOperator files hold.
#pragma once

#include "Format/Model.h"

namespace qc::onnx {

/// Adds such an op as its float op between DequantizeLinear and QuantizeLinear nodes, which merge
/// into an integer kernel later. Any other op is added as it is.
void addWithoutQLinear(Operation operation, int64_t opset, Names &names,
                       std::vector<Operation> &into);

} // namespace qc::onnx
