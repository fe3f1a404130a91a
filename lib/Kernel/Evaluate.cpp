#include "qc/Kernel/Evaluate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace qc {
namespace {

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && isInteger(kindOf<To>)) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value))
      return 0;
    if (value <= static_cast<From>(Limits::min()))
      return Limits::min();
    if (value >= static_cast<From>(Limits::max()))
      return Limits::max();
  }
  return static_cast<To>(value);
}

template <typename T>
class Lanes {
public:
  Lanes(std::array<const Scalar *, 3> operands, std::span<Scalar> results)
      : operands_(operands), results_(results) {}

  void evaluate(ExprOp op, ElemKind kind) {
    switch (op) {
    case ExprOp::Min:
      return each([](T a, T b) { return b < a ? b : a; });
    case ExprOp::Max:
      return each([](T a, T b) { return a < b ? b : a; });
    case ExprOp::Less:
      return each(std::less());
    case ExprOp::LessEqual:
      return each(std::less_equal());
    case ExprOp::Equal:
      return each(std::equal_to());
    case ExprOp::Cast:
    case ExprOp::Bitcast:
      return visitExprKind(kind, [&](auto zero) { changeKind<decltype(zero)>(op); });
    default:
      if constexpr (std::is_floating_point_v<T>)
        evaluateFloat(op);
      else
        evaluateInteger(op);
    }
  }

private:
  template <typename Function>
  void each(Function function) {
    for (size_t i = 0; i < results_.size(); ++i)
      results_[i] =
          toScalar(function(fromScalar<T>(operands_[0][i]), fromScalar<T>(operands_[1][i])));
  }

  /// Unsigned 64-bit arithmetic wraps where signed arithmetic would be undefined.
  template <typename Function>
  void eachWrapping(Function function) {
    each([&](T a, T b) {
      return static_cast<T>(function(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
    });
  }

  template <typename To>
  void changeKind(ExprOp op) {
    if (op == ExprOp::Cast)
      each([](T a, T) { return convert<To>(a); });
    else if constexpr (sizeof(To) == sizeof(T) && sizeof(T) >= sizeof(float))
      each([](T a, T) { return std::bit_cast<To>(a); });
  }

  void evaluateFloat(ExprOp op) {
    switch (op) {
    case ExprOp::Add:
      return each(std::plus());
    case ExprOp::Sub:
      return each(std::minus());
    case ExprOp::Mul:
      return each(std::multiplies());
    case ExprOp::Div:
      return each(std::divides());
    case ExprOp::Sqrt:
      return each([](T a, T) { return std::sqrt(a); });
    default:
      return each([](T a, T) { return convert<int32_t>(std::nearbyint(a)); });
    }
  }

  void evaluateInteger(ExprOp op) {
    auto isMinusOne = [](T value) { return std::is_signed_v<T> && value == static_cast<T>(-1); };
    switch (op) {
    case ExprOp::Add:
      return eachWrapping(std::plus());
    case ExprOp::Sub:
      return eachWrapping(std::minus());
    case ExprOp::Mul:
      return eachWrapping(std::multiplies());
    case ExprOp::And:
      return eachWrapping(std::bit_and());
    case ExprOp::Or:
      return eachWrapping(std::bit_or());
    case ExprOp::Xor:
      return eachWrapping(std::bit_xor());
    case ExprOp::ShiftLeft:
      return eachWrapping([](uint64_t a, uint64_t b) { return a << b; });
    case ExprOp::ShiftRight:
      return each([](T a, T b) { return static_cast<T>(a >> b); });
    case ExprOp::Div:
      return each([&](T a, T b) {
        if (isMinusOne(b))
          return static_cast<T>(0 - static_cast<uint64_t>(a));
        return static_cast<T>(b == 0 ? 0 : a / b);
      });
    default:
      return each([&](T a, T b) { return static_cast<T>(b == 0 || isMinusOne(b) ? 0 : a % b); });
    }
  }

  std::array<const Scalar *, 3> operands_;
  std::span<Scalar> results_;
};

} // namespace

void evaluateLanes(ExprOp op, ElemKind kind, ElemKind operandKind,
                   std::array<const Scalar *, 3> operands, std::span<Scalar> results) {
  if (op == ExprOp::Select) {
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = operands[operands[0][i].integer != 0 ? 1 : 2][i];
    return;
  }
  visitExprKind(operandKind,
                [&](auto zero) { Lanes<decltype(zero)>(operands, results).evaluate(op, kind); });
}

} // namespace qc
