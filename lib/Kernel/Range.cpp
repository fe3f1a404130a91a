// Interval arithmetic. Rounding is monotonic, so a float operation's bounds are its results on the
// bounds of its operands.
#include "Simplify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace qc {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Below this a double holds every integer.
constexpr double exactLimit = 0x1p53 - 1;

bool isFinite(const Range &range) {
  return std::isfinite(range.lowest) && std::isfinite(range.highest);
}

/// Rounds exact bounds to a float kind, or gives up where an integer kind would wrap.
Range heldBy(ElemKind kind, Range exact) {
  if (kind == ElemKind::Float32)
    return {static_cast<float>(exact.lowest), static_cast<float>(exact.highest), exact.mayBeNaN};
  return isFloat(kind) || exact.fits(kind) ? exact : Range::full(kind);
}

/// Bounds of a choice between operands. Nothing is computed, so an end at an operand's is exact.
Range selected(ElemKind kind, Range range) {
  return range.lowest == range.highest ? heldBy(kind, range) : range;
}

template <typename Function>
Range overCorners(ElemKind kind, const Range &a, const Range &b, Function function) {
  if (!isFloat(kind) && !(a.fits(kind) && b.fits(kind)))
    return Range::full(kind);
  std::array corners = {function(a.lowest, b.lowest), function(a.lowest, b.highest),
                        function(a.highest, b.lowest), function(a.highest, b.highest)};
  if (std::ranges::any_of(corners, [](double corner) { return std::isnan(corner); }))
    return Range::full(kind);
  auto [lowest, highest] = std::ranges::minmax(corners);
  return heldBy(kind, {lowest, highest, a.mayBeNaN || b.mayBeNaN});
}

Range magnitudesOf(const Range &range) {
  return {std::max({range.lowest, -range.highest, 0.0}), std::max(-range.lowest, range.highest),
          range.mayBeNaN};
}

Range rangeOfProduct(ElemKind kind, const Expr &a, const Expr &b) {
  if (a == b && isFloat(kind)) {
    Range size = magnitudesOf(a.range());
    return heldBy(kind, {size.lowest * size.lowest, size.highest * size.highest, size.mayBeNaN});
  }
  // Zero times infinity is NaN, and zero need not be a corner.
  auto spoils = [](const Range &x, const Range &y) {
    return !isFinite(x) && magnitudesOf(y).lowest == 0;
  };
  if (spoils(a.range(), b.range()) || spoils(b.range(), a.range()))
    return Range::full(kind);
  return overCorners(kind, a.range(), b.range(), std::multiplies());
}

/// Of bits that become a float: only a float's own, with the sign cleared, are understood.
Range rangeOfBitcast(ElemKind kind, const Expr &bits) {
  bool isMagnitude = isFloat(kind) && bits.op() == ExprOp::And && bits.operand(1).isConstant() &&
                     bits.operand(1).value().integer == highestOf(bits.kind()) &&
                     isSigned(bits.kind()) && bits.operand(0).op() == ExprOp::Bitcast &&
                     bits.operand(0).operand(0).kind() == kind;
  return isMagnitude ? magnitudesOf(bits.operand(0).operand(0).range()) : Range::full(kind);
}

Range rangeOfDivision(ElemKind kind, const Range &a, const Range &b) {
  if (b.lowest <= 0 && b.highest >= 0)
    return Range::full(kind);
  return overCorners(kind, a, b, [&](double x, double y) {
    return isFloat(kind) ? x / y : (x - std::fmod(x, y)) / y;
  });
}

Range rangeOfComparison(ExprOp op, const Expr &lhs, const Expr &rhs) {
  const Range &a = lhs.range();
  const Range &b = rhs.range();
  if (!isFloat(lhs.kind()) && !(a.fits(lhs.kind()) && b.fits(lhs.kind())))
    return {0, 1};
  bool always = op == ExprOp::Less        ? a.highest < b.lowest
                : op == ExprOp::LessEqual ? a.highest <= b.lowest
                                          : lhs == rhs;
  bool never = op == ExprOp::Less        ? a.lowest >= b.highest
               : op == ExprOp::LessEqual ? a.lowest > b.highest
                                         : a.lowest > b.highest || a.highest < b.lowest;
  return {always && !a.mayBeNaN && !b.mayBeNaN ? 1.0 : 0.0, never ? 0.0 : 1.0};
}

Range rangeOfSelect(const Expr &condition, const Expr &ifTrue, const Expr &ifFalse) {
  Range chosen = ifTrue.range();
  if (condition.op() == ExprOp::Equal && condition.operands() == Exprs{ifTrue, ifTrue})
    chosen.mayBeNaN = false;
  return chosen.merged(ifFalse.range());
}

Range rangeOfCast(ElemKind kind, const Expr &x) {
  const Range &from = x.range();
  if (kind == ElemKind::Bool)
    return {0, 1};
  if (isFloat(kind))
    return heldBy(kind, from);
  return heldBy(kind, {std::trunc(from.lowest), std::trunc(from.highest), from.mayBeNaN});
}

} // namespace

Range Range::full(ElemKind kind) {
  if (isFloat(kind))
    return {-infinity, infinity, true};
  return {static_cast<double>(lowestOf(kind)),
          kind == ElemKind::UInt64 ? 0x1p64 : static_cast<double>(highestOf(kind))};
}

bool Range::fits(ElemKind kind) const {
  Range all = full(kind);
  return isWithin(std::max(all.lowest, -exactLimit), std::min(all.highest, exactLimit));
}

Range Range::merged(const Range &other) const {
  return {std::min(lowest, other.lowest), std::max(highest, other.highest),
          mayBeNaN || other.mayBeNaN};
}

Range rangeOfConstant(ElemKind kind, Scalar value) {
  double number = isFloat(kind) ? value.real : static_cast<double>(value.integer);
  return std::isnan(number) ? Range::full(kind) : heldBy(kind, {number, number});
}

Range rangeOfOperation(ExprOp op, ElemKind kind, const Exprs &operands) {
  const Range &a = operands.front().range();
  const Range &b = operands.back().range();
  switch (op) {
  case ExprOp::Add:
    return overCorners(kind, a, b, std::plus());
  case ExprOp::Sub:
    return overCorners(kind, a, b, std::minus());
  case ExprOp::Mul:
    return rangeOfProduct(kind, operands[0], operands[1]);
  case ExprOp::Div:
    return rangeOfDivision(kind, a, b);
  case ExprOp::Rem:
    return a.lowest >= 0 && b.lowest > 0 ? heldBy(kind, {0, std::min(a.highest, b.highest - 1)})
                                         : Range::full(kind);
  case ExprOp::Min:
    return selected(kind, {std::min(a.lowest, b.lowest),
                           b.mayBeNaN ? a.highest : std::min(a.highest, b.highest), a.mayBeNaN});
  case ExprOp::Max:
    return selected(kind, {b.mayBeNaN ? a.lowest : std::max(a.lowest, b.lowest),
                           std::max(a.highest, b.highest), a.mayBeNaN});
  case ExprOp::And:
    return b.lowest >= 0 ? heldBy(kind, {0, b.highest}) : Range::full(kind);
  case ExprOp::Less:
  case ExprOp::LessEqual:
  case ExprOp::Equal:
    return rangeOfComparison(op, operands[0], operands[1]);
  case ExprOp::Select:
    return rangeOfSelect(operands[0], operands[1], operands[2]);
  case ExprOp::Cast:
    return rangeOfCast(kind, operands[0]);
  case ExprOp::Bitcast:
    return rangeOfBitcast(kind, operands[0]);
  case ExprOp::RoundToInt:
    return heldBy(kind, {std::floor(a.lowest), std::ceil(a.highest), a.mayBeNaN});
  default:
    return Range::full(kind);
  }
}

} // namespace qc
