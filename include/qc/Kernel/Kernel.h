// The kernel forms. Backends know these, and no ops.
//
// A kernel has parallel axes, numbered from 0. At each point of them it computes its form's
// accumulator, if it has one, and then does its stores. Outside a Sequence no point depends on
// another and no kernel reads what it writes, so a backend may cut the axes into any tiles, even
// overlapping ones.
#pragma once

#include "qc/Kernel/Expr.h"
#include "qc/Tensor/Tensor.h"

#include <variant>

namespace qc {

struct Store {
  BufferId buffer;
  Exprs index;
  Expr value;
};

/// Element-wise work and all movement of data: the stores alone.
struct Map {};

/// A map whose points run one at a time in row-major order, and may read what earlier ones wrote to
/// a variable: scatters and running totals. A point's stores all see the state before it.
struct Sequence {
  /// Points that differ along one of these touch different elements, and may run at the same time.
  std::vector<int> independentAxes;
};

/// Steers the program. It has no axes and no stores.
struct Control {
  enum class Action {
    Label,
    Jump,    ///< To `label`, if `value` holds.
    SetSize, ///< Gives `size` a `value` within its range.
    Fail,    ///< Ends the run with the kernel's name as the error, if `value` holds.
  };

  Action action;
  Expr value;
  int label = 0;
  Dim size;
};

/// Row reductions and windows. Its own axes are numbered after the kernel's.
struct Reduction {
  /// With `isInterleaved`, term i of the last axis goes to partial result i % lanes, and the upper
  /// half of the partial results is then folded into the lower until one is left. The order is part
  /// of the form because float sums must not depend on the vector width.
  static constexpr int lanes = 16;

  Shape extents;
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

  Shape extents;
  Operand input;
  Operand weights;
  /// An integer kind is one that the whole sum is proven to fit.
  ElemKind sumKind;
  /// For each dimension of the input, how far past its end it may be read.
  Extents overhang;

  /// Cuts the one axis of the sum into blocks. The accumulator is then a float32: from zero, each
  /// block's integer sum is converted, multiplied by its scale and added, in order.
  struct Blocks {
    static constexpr int64_t sizeMultiple = 8;
    static constexpr int64_t maxSize = 256;

    int64_t size;
    Tensor scales; ///< A row of blocks for each position along the column axis.
  };
  std::optional<Blocks> blocks;
};

struct Kernel {
  std::string name;
  Shape extents;
  std::variant<Map, Reduction, Contraction, Sequence, Control> form;
  std::vector<Store> stores;
  /// For reports: the names of the graph's values that it works on.
  std::vector<std::string> results;

  int rank() const { return static_cast<int>(extents.size()); }
  /// The extents of the form's own axes.
  Shape reducedExtents() const;
  /// The stores' indices and values, and a reduction's term or a control's value.
  Exprs expressions() const;
  void changeExpressions(const std::function<Expr(const Expr &)> &change);
  /// Each buffer once.
  std::vector<BufferId> reads() const;
  /// What a run returns if this check fails: Unsupported if it is about sizes alone.
  Error failure() const;
};

/// What the estimates take for sizes that vary. A leading named size is a batch of one.
Extents typicalExtents(const Shape &shape);

/// The kernel with `axes[i]` in the place of each axis i.
Kernel withAxes(Kernel kernel, const Exprs &axes);
/// Makes `axes[group[i]]` the parts of one new axis at `position`, and returns that axis's extent.
Dim mergeAxes(const Kernel &kernel, const std::vector<int> &group, int position, Exprs &axes);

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
