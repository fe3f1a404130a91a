// Where a buffer's elements lie in its memory.
#pragma once

#include "qc/Kernel/Index.h"

namespace qc {

/// Extra positions around each dimension, which let a contraction read outside without checks.
struct Border {
  Extents before;
  Extents after;
  /// Every byte of the border: the code that stands for zero.
  uint8_t fill = 0;
};

/// All distances are in elements.
struct Layout {
  Shape strides;
  int64_t origin = 0; ///< Where the element at index zero lies.
  int64_t size = 0;   ///< With the border, and with every dimension at its largest.
  Border border;

  /// Row-major with no gaps, as callers hold inputs and outputs.
  static Layout dense(const Shape &shape);
  /// Row-major, but for `innermost`, which is moved to the end. A dimension that varies gets room
  /// for its largest size, so that strides are constants and only loop counts change between runs.
  static Layout fixed(const Shape &shape, std::optional<int> innermost = {}, Border border = {});

  LinearIndex offsetOf(std::span<const Expr> index) const;
};

} // namespace qc
