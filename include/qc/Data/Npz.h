// Writes NumPy's .npz archives.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Uncompressed, and the same bytes at every time. A quantized tensor is written as its codes.
Result<std::string> serializeNpz(std::span<const NamedTensor> arrays);

} // namespace qc
