// Between ONNX, where codes are plain integers, and the graph, where their type gives them meaning.
#pragma once

#include "Import/NodeImport.h"

namespace qc::onnx {

/// The parameters with which a QuantizeLinear or DequantizeLinear node treats `codes`.
Result<Quantization> readQuantization(AttributeReader &attributes, const Type &codes,
                                      bool areCodesConstant, const Tensor &scale,
                                      const std::optional<Tensor> &zeroPoint);

/// The codes of a quantized value as plain integers, for an op that reads them as such.
Result<ValueId> plainCodes(NodeImport &node, ValueId quantized);

/// Casts the first input, which may be quantized, to a number of TensorProto.DataType.
Result<NodeSpec> castTo(NodeImport &node, int64_t dataType);

} // namespace qc::onnx
