// Pools: reductions over a sliding window.
#include "Ops/WindowGeometry.h"
#include "qc/Support/Arithmetic.h"

namespace qc {
namespace {

Result<WindowGeometry> geometryOf(const Attributes &attributes, const Type &input) {
  QC_TRY(checkMinimumRank(input, 3));
  return WindowGeometry::of(attributes, input.shape(), attributes.integers("kernel_shape"));
}

/// A constant is pooled as the model loads, and a window of any size costs the file nothing.
Status checkWorkAtLoad(const Tensor &input, const Type &result, const Ints &kernel) {
  constexpr int64_t freeTaps = 1 << 22, tapsPerElement = 1 << 10;
  int64_t taps = saturatingMul(product(result.extents()), product(kernel));
  if (taps > std::max(freeTaps, input.size() * tapsPerElement))
    return unsupported("its windows have ", taps, " elements, too many for a constant of ",
                       input.size());
  return {};
}

Result<Types> inferPool(const NodeSignature &node) {
  const Type &input = node.operands[0];
  WindowGeometry geometry = QC_TRY(geometryOf(node.attributes, input));
  QC_TRY(Type(input.kind(), shapeOf(geometry.kernel)).verify());
  Shape spatial = QC_TRY(geometry.slide(input.shape(), node.attributes.integer("ceil_mode") != 0));
  Type result = input.withShape(joined({input.dim(0), input.dim(1)}, spatial));
  if (node.constants[0])
    QC_TRY(checkWorkAtLoad(*node.constants[0], result, geometry.kernel));
  return Types{result};
}

/// The element that each tap reads, over the result's axes and then the window's.
Exprs tapIndex(const NodeLowering &node, const WindowGeometry &geometry) {
  Exprs axes = node.resultAxes();
  Exprs taps = axesOver(shapeOf(geometry.kernel), std::ssize(axes));
  return joined({axes[0], axes[1]}, geometry.inputIndex(dropFront(axes, 2), taps));
}

/// Taps in the padding count as the identity of `combine`.
Reduction windowReduction(NodeLowering &node, const WindowGeometry &geometry, ExprOp combine) {
  WindowGeometry::requireFit(node);
  Reduction reduction{shapeOf(geometry.kernel), combine, Expr::number(node.workingKind(), 0)};
  reduction.term = node.readOr(0, tapIndex(node, geometry), reduction.identity());
  return reduction;
}

void lowerMaxPool(NodeLowering &node) {
  WindowGeometry geometry = *geometryOf(node.attributes(), node.operand(0).type);
  node.reduce(node.resultShape(), windowReduction(node, geometry, ExprOp::Max),
              [&](const Expr &largest) { return node.write(node.resultAxes(), largest); });
}

void lowerMaxPoolIndices(NodeLowering &node) {
  WindowGeometry geometry = *geometryOf(node.attributes(), node.operand(0).type);
  Exprs axes = node.resultAxes();
  BufferId largest = node.temporary("max", node.workingKind(), node.resultShape());
  node.reduce(node.resultShape(), windowReduction(node, geometry, ExprOp::Max),
              [&](const Expr &value) { return Store{largest, axes, value}; });

  Shape shape = node.shape(0);
  Exprs index = tapIndex(node, geometry);
  Expr isLargest = isInside(index, shape) & equal(node.read(0, clampInside(index, shape)),
                                                  node.program().load(largest, axes));
  Expr position = select(isLargest, flattenIndex(index, shape), max(elementCount(shape) - 1, 0));
  node.reduce(node.resultShape(), {shapeOf(geometry.kernel), ExprOp::Min, position},
              [&](const Expr &first) {
                if (node.attributes().integer("storage_order") == 0)
                  return node.write(axes, first);
                Exprs found = unflattenIndex(first, shape);
                std::reverse(found.begin() + 2, found.end());
                std::reverse(shape.begin() + 2, shape.end());
                return node.write(axes, flattenIndex(found, shape));
              });
}

/// How many taps along an axis an average divides by.
Expr tapCount(const NodeLowering &node, const WindowGeometry &geometry, size_t axis) {
  bool countsPadding = node.attributes().integer("count_include_pad") != 0;
  Expr start = node.resultAxes()[axis + 2] * geometry.strides[axis] - geometry.padsBefore[axis];
  auto tapsBelow = [&](const Dim &bound) {
    int64_t dilation = geometry.dilations[axis];
    return minimum((maximum(bound - start, 0) + (dilation - 1)) / dilation, geometry.kernel[axis]);
  };
  const Dim &size = node.shape(0)[axis + 2];
  return countsPadding ? tapsBelow(size + geometry.padsAfter[axis])
                       : tapsBelow(size) - tapsBelow(0);
}

void lowerAveragePool(NodeLowering &node) {
  WindowGeometry geometry = *geometryOf(node.attributes(), node.operand(0).type);
  Expr count = Expr::number(ElemKind::Float32, 1);
  for (size_t axis = 0; axis < geometry.kernel.size(); ++axis)
    count = cast(ElemKind::Float32, tapCount(node, geometry, axis)) * count;
  node.reduce(node.resultShape(), windowReduction(node, geometry, ExprOp::Add),
              [&](const Expr &sum) { return node.write(node.resultAxes(), sum / count); });
}

} // namespace

OpDefs poolOps() {
  std::vector<AttributeSpec> attributes = WindowGeometry::attributesWith(
      {required("kernel_shape", Ints()), {"auto_pad", "NOTSET"}, {"ceil_mode", 0}});
  return {
      {"MaxPool", "the largest element of each window", 1, 1, attributes, QuantRule::PassesThrough,
       inferPool, lowerMaxPool},
      {"MaxPoolIndices", "where in the flattened x the first largest element of each window lies",
       1, 1, joined(attributes, {{"storage_order", 0}}), QuantRule::Computes,
       [](const NodeSignature &node) -> Result<Types> {
         return Types{Type(ElemKind::Int64, QC_TRY(inferPool(node))[0].shape())};
       },
       lowerMaxPoolIndices},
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
