// Element-wise arithmetic on numbers that depend on free dimensions.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc::onnx {

/// numerator / denominator. Only floats have a denominator: models scale sizes in floating point.
struct Number {
  Dim numerator;
  int64_t denominator = 1;
  /// Set where it follows from the number's origin, which Dim cannot see: a tensor's size is never
  /// negative, whatever its formula.
  bool isFromSizes = false;

  bool isNonNegative() const { return isFromSizes || numerator.isNonNegative(); }
};
using Numbers = std::vector<Number>;

/// Nothing if a float is not a simple binary fraction, since products with it would be rounded.
std::optional<Numbers> numbersOf(const Tensor &tensor);
/// Nothing if a number is not constant.
std::optional<Tensor> tensorOf(const Numbers &numbers, const Type &type);

/// One element of the op's result, or nothing if no Number is sure to equal it.
std::optional<Number> applySymbolically(std::string_view op, const Numbers &operands,
                                        ElemKind result);

} // namespace qc::onnx
