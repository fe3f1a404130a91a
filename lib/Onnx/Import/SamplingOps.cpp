// ONNX ops that pick elements by position: Slice, Split, Gather and Pad.
#include "Import/Spelling.h"

#include "qc/Support/Limits.h"

#include <cmath>
#include <limits>

namespace qc::onnx {
namespace {

/// The attributes of a Slice node. At first it takes everything.
struct Box {
  explicit Box(const Shape &shape)
      : starts(shape.size(), 0), sizes(shape), steps(shape.size(), 1) {}

  NodeSpec slice(ValueId x) const {
    return {"Slice", {x}, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}}};
  }

  Shape starts;
  Shape sizes;
  Ints steps;
};

/// Counts a negative index from the end of `length` elements, and clamps it to a range.
Dim clampIndex(const Number &number, const Dim &length, int64_t lowest, const Dim &highest) {
  const Dim &index = number.numerator;
  // Exporters write the ends of int32 or int64 for "all the way", and a free size stays below them.
  constexpr int64_t far = std::numeric_limits<int32_t>::max();
  if (!length.isConstant() && index.isConstant() && (index.value() >= far || index.value() <= -far))
    return index.value() > 0 ? highest : lowest;
  if (index == 0 && highest == length)
    return 0;
  if (number.isNonNegative())
    return min(index, highest);
  if ((-1 - index).isNonNegative())
    return max(index + length, lowest);
  Dim isNegative = min(max(0 - index, 0), 1);
  return min(max(index + isNegative * length, lowest), highest);
}

Status sliceAxis(Box &box, int64_t axis, const Number &start, const Number &end, int64_t step) {
  if (step == 0)
    return invalidInput("a step is 0");
  step = std::clamp(step, -limits::maxTensorElements, limits::maxTensorElements);
  Dim length = box.sizes[axis];
  Dim highest = step > 0 ? length : length - 1;
  Dim first = clampIndex(start, length, 0, highest);
  Dim last = clampIndex(end, length, step > 0 ? 0 : -1, highest);
  // A start past the end gives nothing whether it is clamped or not, and the formula stays short.
  Dim from = step > 0 && start.isNonNegative() ? start.numerator : first;
  Dim span = step > 0 && from == 0 ? last : max(step > 0 ? last - from : from - last, 0);
  Dim size = length == 0 ? 0 : floorDiv(span + (std::abs(step) - 1), std::abs(step));
  box.starts[axis] = size == 0 ? 0 : first;
  box.sizes[axis] = size;
  box.steps[axis] = size == 0 || size == 1 ? 1 : step;
  return {};
}

Result<Numbers> sliceBounds(NodeImport &node, const std::string &attribute, size_t position) {
  if (node.opset() >= 10)
    return node.numbers(position);
  Ints bounds = QC_TRY(node.require<Ints>(attribute));
  return *numbersOf(Tensor::of({std::ssize(bounds)}, bounds));
}

Result<NodeSpec> slice(NodeImport &node) {
  Numbers starts = QC_TRY(sliceBounds(node, "starts", 1));
  Numbers ends = QC_TRY(sliceBounds(node, "ends", 2));
  Ints axes = QC_TRY(node.list("axes", 10, 3));
  axes =
      QC_TRY(resolveAxes(axes.empty() ? axisRange(0, starts.size()) : axes, node.type(0).rank()));
  Ints steps = node.has(4) ? QC_TRY(node.integers(4)) : Ints(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    return invalidInput("its starts, ends, axes and steps differ in length");
  Box box(node.shape(0));
  for (size_t i = 0; i < axes.size(); ++i)
    QC_TRY(sliceAxis(box, axes[i], starts[i], ends[i], steps[i]));
  return box.slice(node.input(0));
}

Result<Shape> splitSizes(NodeImport &node, const Dim &length) {
  int64_t count = std::ssize(node.operation().outputs);
  if (node.integer("num_outputs", count) != count)
    return invalidInput("num_outputs is not the number of its outputs, ", count);
  // Several thousand parts are too many for sizes(), and are constant.
  Result<Ints> fixed = node.list("split", 13, 1);
  Shape sizes = fixed ? shapeOf(*fixed) : QC_TRY(node.sizes(1));
  if (sizes.empty()) {
    // From opset 18 on the last part may be smaller.
    sizes.assign(count, floorDiv(length + (count - 1), count));
    if (node.opset() >= 18 || !length.isConstant())
      sizes.back() = length - sizes.front() * (count - 1);
  }
  Dim total = 0;
  for (const Dim &size : sizes)
    total = total + size;
  if (std::ssize(sizes) != count || !mayEqual(total, length))
    return invalidInput("sizes ", toString(sizes), " do not split ", length, " into ", count);
  return sizes;
}

Result<NodeSpec> split(NodeImport &node) {
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", 0), node.type(0).rank()));
  Shape sizes = QC_TRY(splitSizes(node, node.shape(0)[axis]));
  Box box(node.shape(0));
  for (const Dim &size : std::span(sizes).first(sizes.size() - 1)) {
    box.sizes[axis] = size;
    QC_TRY(node.give(box.slice(node.input(0))));
    box.starts[axis] = box.starts[axis] + size;
  }
  box.sizes[axis] = sizes.back();
  return box.slice(node.input(0));
}

Result<NodeSpec> gather(NodeImport &node) {
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", 0), node.type(0).rank()));
  return NodeSpec{"Gather", {node.input(0), node.input(1)}, {{"axis", axis}}};
}

/// Nothing if it is computed, or if no float32 holds it.
Result<std::optional<float>> padValue(NodeImport &node) {
  if (node.opset() < 11 || !node.has(2))
    return std::optional(node.opset() < 11 ? node.find<float>("value").value_or(0) : 0.0F);
  if (elementCount(node.shape(2)) != 1)
    return invalidInput("its constant_value is ", node.type(2), ", not one element");
  std::optional<Tensor> known = node.known(2);
  if (!known)
    return std::optional<float>();
  auto given = known->toVector<long double>().front();
  auto value = static_cast<float>(given);
  return value == given || std::isnan(value) ? std::optional(value) : std::nullopt;
}

Result<NodeSpec> pad(NodeImport &node) {
  int rank = node.type(0).rank();
  Ints given = QC_TRY(node.list("pads", 11, 1));
  Ints axes =
      node.has(3) ? QC_TRY(resolveAxes(QC_TRY(node.integers(3)), rank)) : axisRange(0, rank);
  if (given.size() != 2 * axes.size())
    return invalidInput("it has ", given.size(), " pads for ", axes.size(), " axes");
  Ints pads(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    pads[axes[i]] = given[i];
    pads[axes[i] + rank] = given[i + axes.size()];
  }
  std::string mode = QC_TRY(node.choice("mode", {"constant", "edge", "reflect", "wrap"}));
  std::optional<float> value = QC_TRY(padValue(node));
  Attributes attributes = {{"pads", pads}, {"mode", mode}, {"value", value.value_or(0)}};
  if (value || mode != "constant")
    return NodeSpec{"Pad", {node.input(0)}, attributes};
  Spelling s(node);
  ValueId isInside =
      s("Pad", {s.expand(s.constant(Tensor::scalar(true)), node.shape(0))}, attributes);
  return s.finish({s(
      "Where", {isInside, s("Pad", {node.input(0)}, attributes), s.reshape(node.input(2), {})})});
}

} // namespace

ImportRules samplingRules() {
  return {
      {"Gather", 2, gather},
      {"Pad", 1, pad},
      {"Slice", 1, slice},
      {"Split", 1, split},
  };
}

} // namespace qc::onnx
