// Changes the kind of a sample's elements without changing what they mean.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

/// `tensor` with the kind and quantization of `input`. Floats may be rounded to a narrower float
/// or to codes; any other value that would change is an error.
Result<Tensor> convertTo(const Type &input, const Tensor &tensor);

/// The first NaN or infinity.
std::optional<double> findNonFinite(const Tensor &tensor);

} // namespace qc
