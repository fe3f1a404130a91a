// ONNX ops that resample: Resize, Upsample and GridSample.
#include "Import/NodeImport.h"

namespace qc::onnx {
namespace {

Result<Floats> reals(NodeImport &node, size_t position) {
  return QC_TRY(node.constant(position)).toVector<float>();
}

/// Upsample, and Resize at opset 10.
Result<NodeSpec> oldResize(NodeImport &node) {
  Floats scales = QC_TRY(node.opset() < 9 ? node.require<Floats>("scales") : reals(node, 1));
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

/// Puts the entries of `given` in the places of `all` that `axes` name.
template <typename T>
Result<std::vector<T>> spread(const Ints &axes, const std::vector<T> &given, std::vector<T> all) {
  if (given.size() != axes.size())
    return invalidInput("it has ", given.size(), " scales, sizes or bounds, not ", axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    all[axes[i]] = given[i];
  return all;
}

/// The op, and how it weighs the elements around a point.
Result<NodeSpec> resizeFilter(NodeImport &node) {
  std::string mode = QC_TRY(node.choice("mode", {"nearest", "linear", "cubic"}));
  std::string rounding = QC_TRY(
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  Attributes filter = {{"mode", mode},
                       {"antialias", node.integer("antialias", 0)},
                       {"exclude_outside", node.integer("exclude_outside", 0)},
                       {"cubic_coeff_a", node.find<float>("cubic_coeff_a").value_or(-0.75F)}};
  if (mode == "nearest")
    return NodeSpec{"ResizeNearest", {node.input(0)}, {{"nearest_mode", rounding}}};
  if (mode == "linear" && filter.integer("antialias") == 0)
    return NodeSpec{"ResizeLinear", {node.input(0)}};
  return NodeSpec{"ResizeFiltered", {node.input(0)}, filter};
}

Status readCoordinates(NodeImport &node, const Ints &axes, Attributes &attributes) {
  const std::string name = "coordinate_transformation_mode";
  attributes[name] = node.find<std::string>(name).value_or("half_pixel");
  float outside = node.find<float>("extrapolation_value").value_or(0);
  node.ignoreInput(1);
  if (attributes.text(name) != "tf_crop_and_resize")
    return {};
  int rank = node.type(0).rank();
  Floats whole(rank, 0);
  whole.resize(2 * whole.size(), 1);
  Ints bounds = axes;
  for (int64_t axis : axes)
    bounds.push_back(axis + rank);
  attributes["roi"] = QC_TRY(spread(bounds, QC_TRY(reals(node, 1)), whole));
  attributes["extrapolation_value"] = outside;
  return {};
}

Result<NodeSpec> resize(NodeImport &node) {
  if (node.opset() < 11)
    return oldResize(node);
  int rank = node.type(0).rank();
  Ints axes = QC_TRY(resolveAxes(node.find<Ints>("axes").value_or(axisRange(0, rank)), rank));
  NodeSpec spec = QC_TRY(resizeFilter(node));
  QC_TRY(readCoordinates(node, axes, spec.attributes));
  std::string policy = node.find<std::string>("keep_aspect_ratio_policy").value_or("stretch");

  auto isGiven = [&](size_t at) { return node.has(at) && elementCount(node.shape(at)) != 0; };
  if (isGiven(2) == isGiven(3))
    return invalidInput("it needs either scales or sizes");
  if (isGiven(2)) {
    spec.attributes["scales"] = QC_TRY(spread(axes, QC_TRY(reals(node, 2)), Floats(rank, 1)));
    return spec;
  }
  spec.attributes["sizes"] = QC_TRY(spread(axes, QC_TRY(node.sizes(3)), node.shape(0)));
  if (policy != "stretch")
    spec.attributes.insert({{"keep_aspect_ratio_policy", policy}, {"axes", axes}});
  return spec;
}

Result<NodeSpec> gridSample(NodeImport &node) {
  NodeSpec spec = QC_TRY(importSameOp(node));
  if (node.opset() < 20) {
    std::string mode = QC_TRY(node.choice("mode", {"bilinear", "nearest", "bicubic"}));
    spec.attributes["mode"] = mode.substr(mode == "nearest" ? 0 : 2);
  }
  return spec;
}

} // namespace

ImportRules resizeRules() {
  return {{"GridSample", 2, gridSample}, {"Resize", 1, resize}, {"Upsample", 1, oldResize}};
}

} // namespace qc::onnx
