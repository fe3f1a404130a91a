// Resampling. Each output position's source along an axis is worked out now and kept in a table.
#include "Ops/Ops.h"
#include "qc/Support/Limits.h"

#include <cmath>

namespace qc {
namespace {

constexpr const char *coordinateMode = "coordinate_transformation_mode";
/// Linear resizing reads 2^n neighbours for n resized axes.
constexpr int maxInterpolatedAxes = 4;

/// floor(size * scale). The product is taken in float32, as ONNX's own shape inference takes it.
Result<Dim> scaled(const Dim &size, float scale) {
  if (!(scale > 0 && scale <= limits::maxTensorElements))
    return invalidInput("scales cannot hold ", scale);
  if (size.isConstant())
    return Dim(static_cast<int64_t>(std::min(static_cast<float>(size.value()) * scale, 0x1p62F)));
  for (int64_t denominator = 1; denominator <= 1000; ++denominator) {
    auto numerator = static_cast<int64_t>(std::round(static_cast<double>(scale) * denominator));
    if (static_cast<float>(static_cast<double>(numerator) / denominator) == scale)
      return floorDiv(size * numerator, denominator);
  }
  return unsupported("the free dimension ", size, " cannot be scaled by ", scale);
}

Result<Types> inferResize(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Floats &scales = node.attributes.reals("scales");
  Shape shape = node.attributes.shape("sizes");
  QC_TRY(checkChoice(node.attributes, coordinateMode,
                     {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "half_pixel_symmetric", "tf_half_pixel_for_nn"}));
  if ((!scales.empty() && !shape.empty()) || scales.size() + shape.size() != input.rank())
    return invalidInput("it needs either ", input.rank(), " scales or ", input.rank(), " sizes");
  for (size_t axis = 0; axis < scales.size(); ++axis)
    shape.push_back(QC_TRY(scaled(input.dim(axis), scales[axis])));
  if (elementCount(input.shape()) == 0 && elementCount(shape) != 0)
    return invalidInput("an empty tensor cannot be enlarged");
  return Types{input.withShape(shape)};
}

bool keepsAxis(const NodeLowering &node, size_t axis) {
  const Floats &scales = node.attributes().reals("scales");
  return scales.empty() ? node.shape(0)[axis] == node.resultShape()[axis] : scales[axis] == 1;
}

/// For each output position along an axis, where it lies in the input.
std::vector<float> sourceCoordinates(NodeLowering &node, size_t axis) {
  const std::string &mode = node.attributes().text(coordinateMode);
  const Floats &scales = node.attributes().reals("scales");
  auto from = static_cast<float>(node.fixed(node.shape(0)[axis]));
  auto to = static_cast<float>(node.fixed(node.resultShape()[axis]));
  float scale = scales.empty() ? to / from : scales[axis];
  auto coordinate = [&](float x) {
    if (mode == "asymmetric" || scale == 1)
      return x / scale;
    if (mode == "tf_half_pixel_for_nn")
      return (x + 0.5F) / scale;
    if (mode == "align_corners")
      return to == 1 ? 0 : x * (from - 1) / (to - 1);
    if (mode == "pytorch_half_pixel" && to == 1)
      return 0.0F;
    float shift = mode == "half_pixel_symmetric" ? from / 2 * (1 - to / (from * scale)) : 0;
    return shift + (x + 0.5F) / scale - 0.5F;
  };
  std::vector<float> coordinates(node.fixed(node.resultShape()[axis]));
  for (size_t x = 0; x < coordinates.size(); ++x)
    coordinates[x] = std::max(coordinate(static_cast<float>(x)), 0.0F);
  return coordinates;
}

Result<Types> inferNearest(const NodeSignature &node) {
  QC_TRY(checkChoice(node.attributes, "nearest_mode",
                     {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  return inferResize(node);
}

void lowerNearest(NodeLowering &node) {
  const std::string &mode = node.attributes().text("nearest_mode");
  Exprs index = node.resultAxes();
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (keepsAxis(node, axis))
      continue;
    Ints sources;
    for (double x : sourceCoordinates(node, axis)) {
      double nearest = mode == "floor"               ? std::floor(x)
                       : mode == "ceil"              ? std::ceil(x)
                       : mode == "round_prefer_ceil" ? std::floor(x + 0.5)
                                                     : std::ceil(x - 0.5);
      sources.push_back(std::min<int64_t>(nearest, node.fixed(node.shape(0)[axis]) - 1));
    }
    index[axis] = node.lookUp(sources, index[axis]);
  }
  node.fill(node.read(0, index));
}

Result<Types> inferLinear(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  Types result = QC_TRY(inferResize(node));
  const Floats &scales = node.attributes.reals("scales");
  int resized = 0;
  for (int axis = 0; axis < result[0].rank(); ++axis)
    resized +=
        scales.empty() ? result[0].dim(axis) != node.operands[0].dim(axis) : scales[axis] != 1;
  if (resized > maxInterpolatedAxes)
    return unsupported("it resizes more axes than the limit of ", maxInterpolatedAxes);
  return result;
}

/// Interpolates along the axes from `axis` on. Those before it are already placed in `index`.
Expr interpolate(NodeLowering &node, Exprs index, size_t axis) {
  if (axis == index.size())
    return node.read(0, index);
  if (keepsAxis(node, axis))
    return interpolate(node, index, axis + 1);
  int64_t last = node.fixed(node.shape(0)[axis]) - 1;
  Ints below;
  Floats fractions;
  for (float x : sourceCoordinates(node, axis)) {
    below.push_back(std::min<int64_t>(x, last));
    fractions.push_back(below.back() == last ? 0 : x - std::floor(x));
  }
  Expr fraction = node.lookUp(fractions, index[axis]);
  index[axis] = node.lookUp(below, index[axis]);
  Expr lower = interpolate(node, index, axis + 1);
  if (fraction == Expr::number(ElemKind::Float32, 0))
    return lower;
  index[axis] = minimum(index[axis] + 1, last);
  return lower * (1 - fraction) + interpolate(node, index, axis + 1) * fraction;
}

} // namespace

OpDefs resizeOps() {
  std::vector<AttributeSpec> attributes = {
      {"scales", Floats()}, {"sizes", Shape()}, {coordinateMode, "half_pixel"}};
  return {
      {"ResizeNearest", "resampling by the nearest element", 1, 1,
       joined(attributes, {{"nearest_mode", "round_prefer_floor"}}), QuantRule::PassesThrough,
       inferNearest, lowerNearest},
      {"ResizeLinear", "resampling by linear interpolation", 1, 1, attributes, QuantRule::Computes,
       inferLinear, [](NodeLowering &node) { node.fill(interpolate(node, node.resultAxes(), 0)); }},
  };
}

} // namespace qc
