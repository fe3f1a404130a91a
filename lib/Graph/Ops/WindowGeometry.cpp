#include "Ops/WindowGeometry.h"

#include "qc/Graph/Windows.h"

namespace qc {
namespace {

Result<Ints> listOr(const Attributes &attributes, const std::string &name, size_t count,
                    int64_t lowest) {
  Ints list = attributes.integers(name).empty() ? Ints(count, lowest) : attributes.integers(name);
  QC_TRY(checkList(name, list, count, lowest));
  return list;
}

} // namespace

std::vector<AttributeSpec> WindowGeometry::attributesWith(const std::vector<AttributeSpec> &extra) {
  return joined({{"strides", Ints()}, {"dilations", Ints()}, {"pads", Ints()}}, extra);
}

Result<WindowGeometry> WindowGeometry::of(const Attributes &attributes, const Shape &input,
                                          Ints kernel) {
  size_t count = input.size() - 2;
  QC_TRY(checkList("the kernel's shape", kernel, count, 1));
  Ints strides = QC_TRY(listOr(attributes, "strides", count, 1));
  Ints dilations = QC_TRY(listOr(attributes, "dilations", count, 1));
  Shape pads = shapeOf(QC_TRY(listOr(attributes, "pads", 2 * count, 0)));
  WindowGeometry geometry{std::move(kernel), std::move(strides), std::move(dilations),
                          dropBack(pads, count), dropFront(pads, count)};
  if (!attributes.contains("auto_pad") || attributes.text("auto_pad") == "NOTSET")
    return geometry;
  QC_TRY(checkChoice(attributes, "auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER"}));
  geometry.padsItself = true;
  for (size_t axis = 0; axis < count; ++axis) {
    const Dim &size = input[axis + 2];
    int64_t stride = geometry.strides[axis];
    Dim total = max((ceilDiv(size, stride) - 1) * stride + geometry.span(axis) - size, 0);
    Dim smaller = floorDiv(total, 2);
    geometry.padsBefore[axis] =
        attributes.text("auto_pad") == "SAME_UPPER" ? smaller : total - smaller;
    geometry.padsAfter[axis] = total - geometry.padsBefore[axis];
  }
  return geometry;
}

Result<Shape> WindowGeometry::slide(const Shape &input, bool roundsUp) const {
  Shape output;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    Dim start = input[axis + 2] + padsBefore[axis];
    Dim padded = start + padsAfter[axis];
    QC_TRY(Type(ElemKind::Float32, {padded}).verify());
    Dim room = padded - span(axis);
    // A window that rounding up adds must still start before the padding at the end.
    // With auto_pad both give the short formula, and theirs would triple with each layer.
    Dim size = padsItself ? ceilDiv(input[axis + 2], strides[axis])
               : roundsUp ? min(ceilDiv(room, strides[axis]) + 1, ceilDiv(start, strides[axis]))
                          : floorDiv(room, strides[axis]) + 1;
    if (size.isConstant() && size.value() < 1)
      return invalidInput("a window of ", span(axis), " does not fit axis ", axis + 2, " of ",
                          toString(input));
    output.push_back(size);
  }
  return output;
}

void WindowGeometry::requireFit(NodeLowering &node) {
  for (const Dim &size : dropFront(node.resultShape(), 2))
    node.require(less(0, size), "its window does not fit its input");
}

Exprs WindowGeometry::inputIndex(const Exprs &output, const Exprs &taps) const {
  Exprs index;
  for (size_t axis = 0; axis < kernel.size(); ++axis)
    index.push_back(output[axis] * strides[axis] + taps[axis] * dilations[axis] - padsBefore[axis]);
  return index;
}

std::optional<Window> windowOf(const Attributes &attributes, const Shape &input,
                               const Ints &kernel) {
  Result<WindowGeometry> geometry = WindowGeometry::of(attributes, input, kernel);
  if (!geometry)
    return {};
  Shape pads = joined(geometry->padsBefore, geometry->padsAfter);
  if (!isStatic(pads))
    return {};
  return Window{geometry->strides, extentsOf(pads), geometry->dilations};
}

} // namespace qc
