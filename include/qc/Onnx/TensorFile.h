// A lone tensor in ONNX's format, as its test data holds them.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

struct OnnxTensor {
  std::string name; ///< May be empty.
  Tensor tensor;
};

Result<OnnxTensor> parseOnnxTensor(std::string_view bytes);

} // namespace qc
