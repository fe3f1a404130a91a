// ONNX ops that pick elements by position: Slice, Split, Gather, Pad and Resize.
#include "Import/NodeImport.h"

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

Result<float> padValue(NodeImport &node) {
  if (node.opset() < 11 || !node.has(2))
    return node.opset() < 11 ? node.find<float>("value").value_or(0) : 0.0F;
  std::vector<double> given = QC_TRY(node.constant(2)).toVector<double>();
  if (given.size() != 1)
    return invalidInput("its constant_value has ", given.size(), " elements");
  auto value = static_cast<float>(given.front());
  if (value != given.front() && !std::isnan(value))
    return unsupported("its constant_value ", given.front(), " is not exactly a float32");
  return value;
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
  return NodeSpec{
      "Pad", {node.input(0)}, {{"pads", pads}, {"mode", mode}, {"value", QC_TRY(padValue(node))}}};
}

Result<Floats> resizeScales(NodeImport &node, size_t position) {
  return QC_TRY(node.constant(position)).toVector<float>();
}

/// Upsample, and Resize at opset 10.
Result<NodeSpec> oldResize(NodeImport &node) {
  Floats scales = QC_TRY(node.opset() < 9 ? node.require<Floats>("scales") : resizeScales(node, 1));
  NodeSpec spec{"ResizeLinear",
                {node.input(0)},
                {{"scales", scales}, {"coordinate_transformation_mode", "asymmetric"}}};
  if (QC_TRY(node.choice("mode", {"nearest", "linear"})) == "linear")
    return spec;
  // Positions are rounded up along the axes that shrink, and down along those that grow.
  Floats shrink = scales;
  Floats grow = scales;
  for (size_t axis = 0; axis < scales.size(); ++axis)
    (scales[axis] < 1 ? grow : shrink)[axis] = 1;
  auto nearest = [&](const Floats &factors, const char *rounding) {
    spec.op = "ResizeNearest";
    spec.attributes["scales"] = factors;
    spec.attributes["nearest_mode"] = rounding;
    return spec;
  };
  if (grow != scales && shrink == scales)
    return nearest(shrink, "ceil");
  if (grow != scales)
    spec.operands = {QC_TRY(node.add(nearest(shrink, "ceil")))};
  return nearest(grow, "floor");
}

/// Puts the entries of `given` in the places of `all` that the node's "axes" name.
template <typename T>
Result<std::vector<T>> spread(NodeImport &node, const std::vector<T> &given, std::vector<T> all) {
  int64_t rank = std::ssize(all);
  Ints axes = QC_TRY(resolveAxes(node.find<Ints>("axes").value_or(axisRange(0, rank)), rank));
  if (given.size() != axes.size())
    return invalidInput("it has ", given.size(), " scales or sizes for ", axes.size(), " axes");
  for (size_t i = 0; i < axes.size(); ++i)
    all[axes[i]] = given[i];
  return all;
}

Result<NodeSpec> resize(NodeImport &node) {
  if (node.opset() < 11)
    return oldResize(node);
  // These matter only to the cubic mode and to tf_crop_and_resize, which are refused.
  node.ignore({"cubic_coeff_a", "exclude_outside", "extrapolation_value"});
  node.ignoreInput(1);
  bool isLinear = QC_TRY(node.choice("mode", {"nearest", "linear"})) == "linear";
  if (node.integer("antialias", 0) && isLinear)
    return unsupported("antialias is not supported");
  NodeSpec spec{isLinear ? "ResizeLinear" : "ResizeNearest", {node.input(0)}};
  spec.attributes["coordinate_transformation_mode"] = QC_TRY(node.choice(
      "coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "align_corners", "asymmetric", "tf_half_pixel_for_nn"}));
  std::string rounding = QC_TRY(
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  if (!isLinear)
    spec.attributes["nearest_mode"] = rounding;

  auto isGiven = [&](size_t at) { return node.has(at) && elementCount(node.shape(at)) != 0; };
  if (isGiven(2) == isGiven(3))
    return invalidInput("it needs either scales or sizes");
  if (isGiven(2)) {
    node.ignore({"keep_aspect_ratio_policy"});
    Floats ones(node.type(0).rank(), 1);
    spec.attributes["scales"] = QC_TRY(spread(node, QC_TRY(resizeScales(node, 2)), ones));
  } else {
    QC_TRY(node.choice("keep_aspect_ratio_policy", {"stretch"}));
    spec.attributes["sizes"] = QC_TRY(spread(node, QC_TRY(node.sizes(3)), node.shape(0)));
  }
  return spec;
}

} // namespace

ImportRules samplingRules() {
  return {
      {"Gather", 2, gather}, {"Pad", 1, pad},     {"Resize", 1, resize},
      {"Slice", 1, slice},   {"Split", 1, split}, {"Upsample", 1, oldResize},
  };
}

} // namespace qc::onnx
