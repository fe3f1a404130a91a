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
  Expr toExpr() const;
  /// How far one step along the axis moves it, if that is the same everywhere.
  std::optional<int64_t> strideAlong(int axis) const;
};

/// One axis for each extent, numbered from `first`.
Exprs axesOver(std::span<const int64_t> extents, int first = 0);

/// The row-major position of `index`, and the reverse.
Expr flattenIndex(std::span<const Expr> index, std::span<const int64_t> extents);
Exprs unflattenIndex(const Expr &position, std::span<const int64_t> extents);

/// The index into an operand of these extents that NumPy's broadcasting pairs with `index`.
Exprs broadcastIndex(std::span<const Expr> index, std::span<const int64_t> extents);

Expr isInside(std::span<const Expr> index, std::span<const int64_t> extents);
Exprs clampInside(std::span<const Expr> index, std::span<const int64_t> extents);

/// Steps `index` to the next row-major position. False once it has come round to all zeros.
bool nextIndex(std::span<int64_t> index, std::span<const int64_t> extents);

} // namespace qc
