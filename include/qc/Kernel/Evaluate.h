// The meaning of each scalar operation. Constant folding and the interpreter both use it.
#pragma once

#include "qc/Kernel/Expr.h"

#include <array>

namespace qc {

/// Applies `op` to each lane. `operandKind` is the kind of the last operand, and every entry of
/// `operands` points to as many lanes as `results` has, whether or not `op` reads it.
void evaluateLanes(ExprOp op, ElemKind kind, ElemKind operandKind,
                   std::array<const Scalar *, 3> operands, std::span<Scalar> results);

/// visitKind for the kinds that expressions have. They see a float16 only as its bits.
template <typename Visitor>
decltype(auto) visitExprKind(ElemKind kind, Visitor &&visitor) {
  return visitKind(kind, [&]<typename T>(T) {
    return visitor(std::conditional_t<std::is_same_v<T, Half>, uint16_t, T>{});
  });
}

template <typename T>
Scalar toScalar(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return {.real = value};
  else
    return {.integer = static_cast<int64_t>(value)};
}

template <typename T>
T fromScalar(Scalar value) {
  if constexpr (std::is_floating_point_v<T>)
    return static_cast<T>(value.real);
  else
    return static_cast<T>(value.integer);
}

} // namespace qc
