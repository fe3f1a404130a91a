#include "qc/Kernel/Index.h"

#include <algorithm>

namespace qc {
namespace {

/// Whether the node's value is what exact arithmetic would give, with factors far from overflow.
bool isExact(const Expr &node) {
  return node.range().fits(ElemKind::Int64) &&
         std::ranges::all_of(node.operands(), [](const Expr &operand) {
           return operand.range().fits(ElemKind::Int64);
         });
}

bool runsOver(const Expr &position, const Dim &extent) {
  return position.op() == ExprOp::Axis && position.dim() == extent;
}

} // namespace

void LinearIndex::add(const Expr &index, const Dim &factor) {
  if (factor.isConstant())
    add(index, factor.value());
  else
    add(index * factor, int64_t{1});
}

void LinearIndex::add(const Expr &index, int64_t factor) {
  ExprOp op = isExact(index) ? index.op() : ExprOp::Load;
  if (op == ExprOp::Constant) {
    constant += index.value().integer * factor;
    return;
  }
  if (op == ExprOp::Add || op == ExprOp::Sub) {
    add(index.operand(0), factor);
    add(index.operand(1), op == ExprOp::Add ? factor : -factor);
    return;
  }
  bool hasConstant = index.operands().size() == 2 && index.operand(1).isConstant();
  if (op == ExprOp::Mul && hasConstant) {
    add(index.operand(0), factor * index.operand(1).value().integer);
    return;
  }
  for (auto other = terms.begin(); other != terms.end(); ++other) {
    auto [term, termFactor] = *other;
    if (term == index) {
      terms.erase(other);
      add(index, factor + termFactor);
      return;
    }
    if (!hasConstant || term.operands() != index.operands())
      continue;
    int64_t divisor = index.operand(1).value().integer;
    bool isQuotient = op == ExprOp::Div && term.op() == ExprOp::Rem;
    bool isRemainder = op == ExprOp::Rem && term.op() == ExprOp::Div;
    if ((isQuotient && factor == termFactor * divisor) ||
        (isRemainder && termFactor == factor * divisor)) {
      terms.erase(other);
      add(index.operand(0), isQuotient ? termFactor : factor);
      return;
    }
  }
  if (factor != 0)
    terms.emplace_back(index, factor);
}

Expr LinearIndex::toExpr() const {
  Expr sum;
  for (const auto &[term, factor] : terms)
    sum = sum + term * Expr::index(factor);
  return sum + Expr::index(constant);
}

std::optional<int64_t> LinearIndex::strideAlong(int axis) const {
  int64_t stride = 0;
  for (const auto &[term, factor] : terms) {
    if (!term.usesAxis(axis))
      continue;
    if (term.op() != ExprOp::Axis)
      return std::nullopt;
    stride += factor;
  }
  return stride;
}

Exprs axesOver(const Shape &shape, int first) {
  Exprs axes;
  for (const Dim &extent : shape)
    axes.push_back(Expr::axis(first++, extent));
  return axes;
}

Expr flattenIndex(std::span<const Expr> index, const Shape &shape) {
  LinearIndex position;
  for (size_t dim = 0; dim < index.size(); ++dim)
    position.add(index[dim], elementCount(std::span(shape).subspan(dim + 1)));
  return position.toExpr();
}

Exprs unflattenIndex(const Expr &position, const Shape &shape) {
  Exprs index(shape.size());
  Expr rest = position;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (elementCount(std::span(shape).first(dim)) == 1) {
      index[dim] = shape[dim] == 1 ? Expr() : rest;
      break;
    }
    // There is no position in an empty shape, and saying so keeps the ranges known.
    Expr extent = maximum(shape[dim], 1);
    index[dim] = rest % extent;
    rest = rest / extent;
  }
  return index;
}

Exprs broadcastIndex(std::span<const Expr> index, const Shape &shape) {
  Exprs paired(index.end() - std::ssize(shape), index.end());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (shape[dim] == 1)
      paired[dim] = Expr();
  return paired;
}

Expr isInside(std::span<const Expr> index, const Shape &shape) {
  Expr inside = Expr::number(ElemKind::Bool, 1);
  for (size_t dim = 0; dim < index.size(); ++dim)
    if (!runsOver(index[dim], shape[dim]))
      inside = inside & lessEqual(0, index[dim]) & less(index[dim], shape[dim]);
  return inside;
}

Exprs clampInside(std::span<const Expr> index, const Shape &shape) {
  Exprs clamped(index.begin(), index.end());
  for (size_t dim = 0; dim < index.size(); ++dim)
    if (!runsOver(index[dim], shape[dim]))
      clamped[dim] = clamp(index[dim], 0, maximum(shape[dim] - 1, 0));
  return clamped;
}

bool nextIndex(std::span<int64_t> index, std::span<const int64_t> extents) {
  for (size_t dim = index.size(); dim-- > 0;) {
    if (++index[dim] < extents[dim])
      return true;
    index[dim] = 0;
  }
  return false;
}

} // namespace qc
