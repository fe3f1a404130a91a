// How a convolution or a pool slides over the spatial axes, which follow batch and channel.
#pragma once

#include "Ops/Ops.h"

namespace qc {

struct WindowGeometry {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Shape padsBefore;
  Shape padsAfter;
  bool padsItself = false; ///< By auto_pad.

  /// `extra`, after the attributes that every window has.
  static std::vector<AttributeSpec> attributesWith(const std::vector<AttributeSpec> &extra);
  /// `input` has at least one spatial axis.
  static Result<WindowGeometry> of(const Attributes &attributes, const Shape &input, Ints kernel);

  /// From the first tap to the last, both included.
  Dim span(size_t axis) const { return Dim(kernel[axis] - 1) * dilations[axis] + 1; }
  /// The spatial sizes of the result.
  Result<Shape> slide(const Shape &input, bool roundsUp) const;
  /// What slide() checks of fixed sizes, for those that vary.
  static void requireFit(NodeLowering &node);
  /// The spatial index that a tap reads for an output position. It may lie in the padding.
  Exprs inputIndex(const Exprs &output, const Exprs &taps) const;
};

} // namespace qc
