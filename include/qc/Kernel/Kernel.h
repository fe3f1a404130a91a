// The kernel forms. Backends know these, and no ops.
//
// A kernel has parallel axes, numbered from 0. At each point of them it computes its form's
// accumulator, if it has one, and then does its stores. No point depends on another, and no kernel
// reads what it writes, so a backend may cut the axes into any tiles, even overlapping ones.
#pragma once

#include "qc/Kernel/Expr.h"
#include "qc/Tensor/Dim.h"

#include <variant>

namespace qc {

struct Store {
  BufferId buffer;
  Exprs index;
  Expr value;
};

/// Element-wise work and all movement of data: the stores alone.
struct Map {};

/// Row reductions and windows. Its own axes are numbered after the kernel's.
struct Reduction {
  /// With `isInterleaved`, term i of the last axis goes to partial result i % lanes, and the upper
  /// half of the partial results is then folded into the lower until one is left. The order is part
  /// of the form because float sums must not depend on the vector width.
  static constexpr int lanes = 16;

  Extents extents;
  ExprOp combine; ///< Add, Mul, Min or Max, applied as combine(partial, term) in row-major order.
  Expr term;
  bool isInterleaved = false;

  Expr identity() const;
};

/// Every convolution and matrix product: the sum of (input - offset) * (weights - offset) over its
/// own axes, which are numbered after the kernel's. Floats are summed in row-major order.
struct Contraction {
  struct Operand {
    BufferId buffer;
    Exprs index; ///< Linear in the axes. Outside its buffer, the input's factor is zero.
    int32_t offset = 0;
  };

  Extents extents;
  Operand input;
  Operand weights;
  /// An integer kind is one that the whole sum is proven to fit.
  ElemKind sumKind;
};

struct Kernel {
  std::string name;
  Extents extents;
  std::variant<Map, Reduction, Contraction> form;
  std::vector<Store> stores;

  int rank() const { return static_cast<int>(extents.size()); }
  /// The extents of the form's own axes.
  Extents reducedExtents() const;
  /// The stores' indices and values, and a reduction's term.
  Exprs expressions() const;
  void changeExpressions(const std::function<Expr(const Expr &)> &change);
  /// Each buffer once.
  std::vector<BufferId> reads() const;
};

/// A contraction's parallel axes, by which operands move along them. Extents of 1 are left out.
struct ContractionAxes {
  std::vector<int> rows;     ///< The weights do not.
  std::optional<int> column; ///< Only the weights do.
  std::vector<int> groups;   ///< The rest.

  explicit ContractionAxes(const Kernel &kernel);
  /// The axis that runs over output channels: the column, or a depthwise convolution's group.
  std::optional<int> channel() const;
};

} // namespace qc
