// Lets one spelling serve every kind of number.
#pragma once

#include "Import/Spelling.h"
#include "qc/Tensor/Scalars.h"

namespace qc::onnx {

/// A scalar of the kind of `x`.
inline ValueId numberLike(Spelling &s, ValueId x, double value) {
  return s.constant(scalarOfKind(s.type(x).kind(), value));
}

/// A float in which squares and sums neither overflow nor lose digits: float32 for the narrower
/// floats, and float64 for anything else.
inline ValueId widened(Spelling &s, ValueId x) {
  ElemKind kind = s.type(x).kind();
  return s.cast(x, isFloat(kind) ? std::max(kind, ElemKind::Float32) : ElemKind::Float64);
}

} // namespace qc::onnx
