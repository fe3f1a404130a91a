#include "Simplify.h"

#include "qc/Kernel/Evaluate.h"
#include "qc/Kernel/Index.h"

#include <algorithm>
#include <array>

namespace qc {
namespace {

using Simpler = std::optional<Expr>;

bool isNumber(const Expr &expr, double number) {
  return expr.isConstant() && expr.range() == Range{number, number};
}

Expr foldConstants(ExprOp op, ElemKind kind, const Exprs &operands) {
  std::array<Scalar, 3> values{};
  std::ranges::transform(operands, values.begin(), &Expr::value);
  Scalar result{};
  evaluateLanes(op, kind, operands.back().kind(), {&values[0], &values[1], &values[2]},
                {&result, 1});
  return Expr::constant(kind, result);
}

/// With x = divisor * whole + rest, x / divisor = whole + rest / divisor if none is negative. This
/// undoes the merging and splitting of axes in a chain of reshapes.
Simpler simplifyIndexDivision(ExprOp op, const Expr &x, int64_t divisor) {
  LinearIndex whole;
  LinearIndex rest;
  LinearIndex sum(x);
  for (const auto &[term, factor] : sum.terms) {
    if (factor % divisor == 0)
      whole.add(term, factor / divisor);
    else
      rest.add(term, factor);
  }
  whole.constant = sum.constant / divisor;
  rest.constant = sum.constant % divisor;
  if ((whole.terms.empty() && whole.constant == 0) || rest.toExpr().range().lowest < 0)
    return std::nullopt;
  return op == ExprOp::Div ? whole.toExpr() + rest.toExpr() / divisor : rest.toExpr() % divisor;
}

Simpler simplifyInteger(ExprOp op, ElemKind kind, const Expr &a, const Expr &b) {
  bool commutes = op == ExprOp::Add || op == ExprOp::Mul || op == ExprOp::And || op == ExprOp::Or;
  if (commutes && a.isConstant())
    return Expr::apply(op, kind, {b, a});
  if (!b.isConstant())
    return std::nullopt;
  switch (op) {
  case ExprOp::Sub:
    return a + (0 - b);
  case ExprOp::Add:
    if (a.op() == ExprOp::Add && a.operand(1).isConstant())
      return a.operand(0) + (a.operand(1) + b);
    [[fallthrough]];
  case ExprOp::Or:
  case ExprOp::ShiftLeft:
  case ExprOp::ShiftRight:
    return isNumber(b, 0) ? a : Simpler();
  case ExprOp::And:
    return kind == ElemKind::Bool && isNumber(b, 1) ? a : Simpler();
  case ExprOp::Rem:
    if (b.range().fits(kind) && a.range().isWithin(0, b.range().lowest - 1))
      return a;
    [[fallthrough]];
  case ExprOp::Div:
    if (kind == ElemKind::Int64 && b.value().integer > 0 && a.range().lowest >= 0)
      return simplifyIndexDivision(op, a, b.value().integer);
    return std::nullopt;
  default:
    return std::nullopt;
  }
}

/// Min and Max give `a` unless `first` is less than `second`.
Simpler simplifyExtreme(const Expr &a, const Expr &b, const Expr &first, const Expr &second) {
  Expr takesB = less(first, second);
  if (takesB.isConstant())
    return takesB.value().integer != 0 ? b : a;
  return std::nullopt;
}

/// Whether select(condition, chosen, x) only lets a NaN of x through, as `chosen` does anyway: it
/// is the larger or smaller of a multiple of x, and x.
bool passesNaN(const Expr &condition, const Expr &chosen, const Expr &x) {
  return condition.op() == ExprOp::Equal && condition.operands() == Exprs{x, x} &&
         (chosen.op() == ExprOp::Max || chosen.op() == ExprOp::Min) &&
         chosen.operand(0).op() == ExprOp::Mul && chosen.operand(0).operand(0) == x &&
         chosen.operand(0).operand(1).isConstant() &&
         !chosen.operand(0).operand(1).range().mayBeNaN;
}

Simpler simplifyCast(ElemKind kind, const Expr &x) {
  if (x.kind() == kind)
    return x;
  bool keepsValue = x.op() == ExprOp::Cast && isInteger(x.kind()) &&
                    isInteger(x.operand(0).kind()) && x.operand(0).range().fits(x.kind());
  return keepsValue ? cast(kind, x.operand(0)) : Simpler();
}

} // namespace

std::optional<Expr> simplify(ExprOp op, ElemKind kind, const Exprs &operands) {
  if (std::ranges::all_of(operands, &Expr::isConstant))
    return foldConstants(op, kind, operands);
  const Expr &a = operands.front();
  const Expr &b = operands.back();
  if ((op == ExprOp::Mul || op == ExprOp::Div) && isNumber(b, 1))
    return a;
  switch (op) {
  case ExprOp::Min:
    return simplifyExtreme(a, b, b, a);
  case ExprOp::Max:
    return simplifyExtreme(a, b, a, b);
  case ExprOp::Select:
    if (a.isConstant())
      return operands[a.value().integer != 0 ? 1 : 2];
    return operands[1] == b || passesNaN(a, operands[1], b) ? operands[1] : Simpler();
  case ExprOp::Cast:
    return simplifyCast(kind, a);
  default:
    return operands.size() == 2 && !isFloat(a.kind()) ? simplifyInteger(op, kind, a, b) : Simpler();
  }
}

} // namespace qc
