// Pools: reductions over a sliding window.
#include "Ops/WindowGeometry.h"

namespace qc {
namespace {

Result<WindowGeometry> geometryOf(const Attributes &attributes, const Type &input) {
  QC_TRY(checkMinimumRank(input, 3));
  return WindowGeometry::of(attributes, input.shape(), attributes.integers("kernel_shape"));
}

Result<Types> inferPool(const NodeSignature &node) {
  const Type &input = node.operands[0];
  WindowGeometry geometry = QC_TRY(geometryOf(node.attributes, input));
  QC_TRY(Type(input.kind(), shapeOf(geometry.kernel)).verify());
  Shape spatial = QC_TRY(geometry.slide(input.shape(), node.attributes.integer("ceil_mode") != 0));
  return Types{input.withShape(joined({input.dim(0), input.dim(1)}, spatial))};
}

/// Taps in the padding count as the identity of `combine`.
Reduction windowReduction(NodeLowering &node, const WindowGeometry &geometry, ExprOp combine) {
  Exprs axes = node.resultAxes();
  Exprs taps = axesOver(geometry.kernel, std::ssize(axes));
  Exprs index = joined({axes[0], axes[1]}, geometry.inputIndex(dropFront(axes, 2), taps));
  Reduction reduction{geometry.kernel, combine, Expr::number(node.workingKind(), 0)};
  reduction.term = node.readOr(0, index, reduction.identity());
  return reduction;
}

void lowerMaxPool(NodeLowering &node) {
  WindowGeometry geometry = *geometryOf(node.attributes(), node.operand(0).type);
  node.reduce(node.resultExtents(), windowReduction(node, geometry, ExprOp::Max),
              [&](const Expr &largest) { return node.write(node.resultAxes(), largest); });
}

/// For each output position along an axis, how many taps an average divides by.
std::vector<float> tapCounts(const NodeLowering &node, const WindowGeometry &geometry,
                             size_t axis) {
  bool countsPadding = node.attributes().integer("count_include_pad") != 0;
  int64_t before = geometry.padsBefore[axis].value();
  int64_t first = countsPadding ? -before : 0;
  int64_t end = node.extents(0)[axis + 2] + (countsPadding ? geometry.padsAfter[axis].value() : 0);
  std::vector<float> counts(node.resultExtents()[axis + 2]);
  for (int64_t output = 0; output < std::ssize(counts); ++output)
    for (int64_t tap = 0; tap < geometry.kernel[axis]; ++tap) {
      int64_t position = output * geometry.strides[axis] + tap * geometry.dilations[axis] - before;
      counts[output] += position >= first && position < end;
    }
  return counts;
}

void lowerAveragePool(NodeLowering &node) {
  WindowGeometry geometry = *geometryOf(node.attributes(), node.operand(0).type);
  Expr count = Expr::number(ElemKind::Float32, 1);
  for (size_t axis = 0; axis < geometry.kernel.size(); ++axis)
    count = node.lookUp(tapCounts(node, geometry, axis), node.resultAxes()[axis + 2]) * count;
  node.reduce(node.resultExtents(), windowReduction(node, geometry, ExprOp::Add),
              [&](const Expr &sum) { return node.write(node.resultAxes(), sum / count); });
}

} // namespace

OpDefs poolOps() {
  std::vector<AttributeSpec> attributes = WindowGeometry::attributesWith(
      {required("kernel_shape", Ints()), {"auto_pad", "NOTSET"}, {"ceil_mode", 0}});
  return {
      {"MaxPool", "the largest element of each window", 1, 1, attributes, QuantRule::PassesThrough,
       inferPool, lowerMaxPool},
      {"AveragePool", "the mean of each window", 1, 1,
       joined(attributes, {{"count_include_pad", 0}}), QuantRule::Computes,
       [](const NodeSignature &node) -> Result<Types> {
         QC_TRY(checkFloat32(node));
         return inferPool(node);
       },
       lowerAveragePool},
  };
}

} // namespace qc
