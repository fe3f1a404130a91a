#include "RoundTrips.h"

#include "qc/Kernel/Edits.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace qc::cpu {
namespace {

/// A longer formula is something else.
constexpr size_t maxNodes = 32;

bool convertsCode(const Expr &expr) {
  return expr.op() == ExprOp::Cast && isFloat(expr.kind()) && isInteger(expr.operand(0).kind()) &&
         expr.operand(0).range().isWithin(-UINT8_MAX, UINT8_MAX);
}

/// Whether `root` depends on nothing but constants and one conversion of a code.
bool findConversion(const Expr &root, std::optional<Expr> &conversion,
                    std::unordered_set<Expr> &seen) {
  if (root.isConstant() || !seen.insert(root).second)
    return true;
  if (convertsCode(root))
    return !std::exchange(conversion, root);
  return seen.size() <= maxNodes && root.op() != ExprOp::Load && !root.operands().empty() &&
         std::ranges::all_of(root.operands(), [&](const Expr &operand) {
           return findConversion(operand, conversion, seen);
         });
}

Expr shortcutOf(const Expr &result) {
  std::optional<Expr> conversion;
  std::unordered_set<Expr> seen;
  if (!findConversion(result, conversion, seen) || !conversion)
    return result;
  const Expr &code = conversion->operand(0);
  Expr formula = rebuild(result, [&](const Expr &node) {
    return node == *conversion ? Expr::accumulator(node.kind(), node.range()) : node;
  });
  std::optional<int64_t> shift;
  for (auto tried = static_cast<int64_t>(code.range().lowest); tried <= code.range().highest;
       ++tried) {
    Expr value = substituteAccumulator(formula, Expr::number(conversion->kind(), tried));
    if (!value.isConstant() || (shift && value.value().integer - tried != *shift))
      return result;
    shift = value.value().integer - tried;
  }
  return cast(result.kind(), cast(ElemKind::Int32, code) + shift.value_or(0));
}

} // namespace

Expr withoutRoundTrips(const Expr &root) {
  return rebuild(root, [](const Expr &node) {
    bool makesByte = node.op() == ExprOp::Cast && isInteger(node.kind()) &&
                     sizeOf(node.kind()) == 1 && isFloat(node.operand(0).kind());
    return makesByte ? shortcutOf(node) : node;
  });
}

} // namespace qc::cpu
