// Arithmetic on positions: int64 expressions over a kernel's axes.
#pragma once

#include "qc/Kernel/Expr.h"
#include "qc/Tensor/Dim.h"

namespace qc {

/// constant + the sum of term * factor, where no term is itself a sum or a multiple.
struct LinearIndex {
  std::vector<std::pair<Expr, int64_t>> terms;
  int64_t constant = 0;

  LinearIndex() = default;
  explicit LinearIndex(const Expr &index) { add(index, 1); }

  /// Also rejoins x / c * c + x % c into x.
  void add(const Expr &index, int64_t factor);
  void add(const Expr &index, const Dim &factor);
  Expr toExpr() const;
  /// How far one step along the axis moves it, if that is the same everywhere.
  std::optional<int64_t> strideAlong(int axis) const;
};

/// One axis for each dimension, numbered from `first`.
Exprs axesOver(const Shape &shape, int first = 0);

/// The row-major position of `index`, and the reverse.
Expr flattenIndex(std::span<const Expr> index, const Shape &shape);
Exprs unflattenIndex(const Expr &position, const Shape &shape);

/// The index into an operand of this shape that NumPy's broadcasting pairs with `index`.
Exprs broadcastIndex(std::span<const Expr> index, const Shape &shape);

Expr isInside(std::span<const Expr> index, const Shape &shape);
Exprs clampInside(std::span<const Expr> index, const Shape &shape);

/// Steps `index` to the next row-major position. False once it has come round to all zeros.
bool nextIndex(std::span<int64_t> index, std::span<const int64_t> extents);

} // namespace qc
