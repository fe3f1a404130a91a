#include "Import/Symbolic.h"

#include "qc/Support/Arithmetic.h"

#include <bit>
#include <cmath>

namespace qc::onnx {
namespace {

/// Sizes times fractions with no more bits than this are exact in float32.
constexpr int64_t finestFraction = 256;
constexpr double largestExactFloat = 1 << 24;

bool isExactInFloat(const Number &number) {
  return number.denominator <= finestFraction &&
         std::has_single_bit(static_cast<uint64_t>(number.denominator));
}

/// Rounds toward zero, as integer division and casts do.
Number truncated(const Number &a, const Dim &positiveDivisor) {
  Dim floor = floorDiv(a.numerator, positiveDivisor);
  if (a.isNonNegative() || floor * positiveDivisor == a.numerator)
    return {floor, 1, a.isNonNegative()};
  return {floorDiv(max(a.numerator, 0), positiveDivisor) -
          floorDiv(max(0 - a.numerator, 0), positiveDivisor)};
}

/// Nothing unless the answer is the same for all sizes.
std::optional<Number> isPositive(const Dim &dim) {
  DimRange range = dim.bounds();
  if (range.lowest <= 0 && range.highest > 0)
    return std::nullopt;
  return Number{range.lowest > 0};
}

std::optional<Number> unary(std::string_view op, const Number &a, ElemKind result) {
  if (op == "Floor")
    return Number{floorDiv(a.numerator, a.denominator), 1, a.isNonNegative()};
  if (op == "Ceil")
    return Number{floorDiv(a.numerator + (a.denominator - 1), a.denominator), 1, a.isNonNegative()};
  if (op == "Neg")
    return Number{0 - a.numerator, a.denominator};
  if (op == "Cast" && result == ElemKind::Bool)
    return isPositive(a.numerator * a.numerator);
  if (op == "Cast" && isFloat(result) && result != ElemKind::Float16)
    return a;
  if (op == "Cast" && (result == ElemKind::Int32 || result == ElemKind::Int64))
    return truncated(a, a.denominator);
  return std::nullopt;
}

std::optional<Number> quotient(const Number &a, const Number &b, ElemKind result) {
  if (!b.isNonNegative() || b.numerator == 0)
    return std::nullopt;
  if (!isFloat(result))
    return truncated(a, b.numerator);
  if (!b.numerator.isConstant())
    return std::nullopt;
  return Number{a.numerator * b.denominator, saturatingMul(a.denominator, b.numerator.value()),
                a.isNonNegative()};
}

std::optional<Number> equal(const Number &a, const Number &b, const Dim &difference) {
  auto isNegative = [](const Number &n) { return (-1 - n.numerator).isNonNegative(); };
  if (difference.isConstant())
    return Number{difference == 0};
  DimRange range = difference.bounds();
  if ((a.isNonNegative() && isNegative(b)) || (b.isNonNegative() && isNegative(a)) ||
      range.lowest > 0 || range.highest < 0)
    return Number{0};
  return std::nullopt;
}

std::optional<Number> binary(std::string_view op, const Number &a, const Number &b,
                             ElemKind result) {
  if (!isExactInFloat(a) || !isExactInFloat(b))
    return std::nullopt;
  bool areNonNegative = a.isNonNegative() && b.isNonNegative();
  if (op == "Mul")
    return Number{a.numerator * b.numerator, a.denominator * b.denominator, areNonNegative};
  if (op == "Div")
    return quotient(a, b, result);
  if (op == "Mod" && areNonNegative && !isFloat(result) && b.numerator != 0)
    return Number{a.numerator - floorDiv(a.numerator, b.numerator) * b.numerator, 1, true};
  int64_t common = std::max(a.denominator, b.denominator);
  Dim left = a.numerator * (common / a.denominator);
  Dim right = b.numerator * (common / b.denominator);
  if (op == "Add")
    return Number{left + right, common, areNonNegative};
  if (op == "Sub")
    return Number{left - right, common};
  if (op == "Min")
    return Number{min(left, right), common, areNonNegative};
  if (op == "Max")
    return Number{max(left, right), common, a.isNonNegative() || b.isNonNegative()};
  if (op == "Less" || op == "LessOrEqual")
    return isPositive(right - left + (op == "LessOrEqual"));
  if (op == "Greater" || op == "GreaterOrEqual")
    return isPositive(left - right + (op == "GreaterOrEqual"));
  return op == "Equal" ? equal(a, b, left - right) : std::nullopt;
}

} // namespace

std::optional<Numbers> numbersOf(const Tensor &tensor) {
  Numbers numbers;
  if (!isFloat(tensor.kind())) {
    for (int64_t value : tensor.toVector<int64_t>())
      numbers.push_back({value});
    return numbers;
  }
  for (double value : tensor.toVector<double>()) {
    int64_t denominator = 1;
    for (; value != std::floor(value) && denominator <= finestFraction; denominator *= 2)
      value *= 2;
    if (denominator > finestFraction || std::abs(value) > largestExactFloat)
      return std::nullopt;
    numbers.push_back({static_cast<int64_t>(value), denominator});
  }
  return numbers;
}

std::optional<Tensor> tensorOf(const Numbers &numbers, const Type &type) {
  if (!std::ranges::all_of(numbers, &Dim::isConstant, &Number::numerator))
    return std::nullopt;
  Tensor tensor(type);
  visitKind(type.kind(), [&]<typename T>(T) {
    std::ranges::transform(numbers, tensor.mutableValues<T>().begin(), [](const Number &number) {
      return static_cast<T>(static_cast<T>(number.numerator.value()) /
                            static_cast<T>(number.denominator));
    });
  });
  return tensor;
}

std::optional<Number> applySymbolically(std::string_view op, const Numbers &operands,
                                        ElemKind result) {
  if (operands.size() == 1)
    return unary(op, operands[0], result);
  if (operands.size() == 2)
    return binary(op, operands[0], operands[1], result);
  if (op == "Where" && operands[0].numerator.isConstant())
    return operands[operands[0].numerator == 0 ? 2 : 1];
  return std::nullopt;
}

} // namespace qc::onnx
