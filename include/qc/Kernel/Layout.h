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
  Extents strides;
  int64_t origin = 0; ///< Where the element at index zero lies.
  int64_t size = 0;   ///< With the border.
  uint8_t borderFill = 0;

  /// Row-major, but for `innermost`, which is moved to the end.
  static Layout make(const Extents &extents, std::optional<int> innermost = {}, Border border = {});

  LinearIndex offsetOf(std::span<const Expr> index) const;

  struct Run {
    int64_t first;
    int64_t count;
  };
  /// The parts of the memory that hold no element.
  std::vector<Run> borderRuns(const Extents &extents) const;
};

} // namespace qc
