// Resampling along axes. Each output position's sources are kept in tables, which are worked out
// now for sizes that are known, and in each run for those that vary.
#include "Ops/Interpolation.h"
#include "Ops/Rows.h"
#include "qc/Support/Limits.h"

#include <cmath>

namespace qc {
namespace {

using enum ElemKind;

constexpr const char *coordinateMode = "coordinate_transformation_mode";
constexpr const char *aspectPolicy = "keep_aspect_ratio_policy";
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

struct Target {
  Shape shape;
  Floats scales; ///< Empty where they are the ratios of the sizes.
};

/// One scale for all of "axes", with which they stay within the sizes, or cover them.
Result<Target> keepAspectRatio(const Attributes &attributes, const Type &input) {
  const Shape &sizes = attributes.shape("sizes");
  const Ints &axes = attributes.integers("axes");
  if (sizes.empty() || axes.empty())
    return invalidInput(aspectPolicy, " needs sizes and axes");
  Floats ratios;
  for (int64_t axis : axes) {
    QC_TRY(checkAxis(axis, input));
    if (!isStatic({sizes[axis], input.dim(axis)}))
      return unsupported(aspectPolicy, " cannot serve free dimensions; give them sizes");
    QC_TRY(checkList("a size", {sizes[axis].value(), input.dim(axis).value()}, 2, 1));
    ratios.push_back(static_cast<float>(sizes[axis].value()) / input.dim(axis).value());
  }
  float scale = attributes.text(aspectPolicy) == "not_larger" ? std::ranges::min(ratios)
                                                              : std::ranges::max(ratios);
  Target target{input.shape(), Floats(input.rank(), 1)};
  for (int64_t axis : axes) {
    target.shape[axis] = std::llround(std::min(scale * input.dim(axis).value(), 0x1p62F));
    target.scales[axis] = scale;
  }
  return target;
}

Result<Target> targetOf(const Attributes &attributes, const Type &input) {
  Target target{attributes.shape("sizes"), attributes.reals("scales")};
  if ((!target.scales.empty() && !target.shape.empty()) ||
      target.scales.size() + target.shape.size() != input.rank())
    return invalidInput("it needs either ", input.rank(), " scales or ", input.rank(), " sizes");
  if (attributes.text(aspectPolicy) != "stretch")
    return keepAspectRatio(attributes, input);
  for (size_t axis = 0; axis < target.scales.size(); ++axis)
    target.shape.push_back(QC_TRY(scaled(input.dim(axis), target.scales[axis])));
  return target;
}

bool crops(const Attributes &attributes) {
  return attributes.text(coordinateMode) == "tf_crop_and_resize";
}

bool keepsAxis(const Attributes &attributes, const Shape &from, const Target &to, size_t axis) {
  const Floats &roi = attributes.reals("roi");
  if (crops(attributes) && (roi[axis] != 0 || roi[axis + from.size()] != 1))
    return false;
  return to.scales.empty() ? from[axis] == to.shape[axis] : to.scales[axis] == 1;
}

Result<Types> inferResize(const NodeSignature &node) {
  const Type &input = node.operands[0];
  QC_TRY(checkMinimumRank(input, 1));
  QC_TRY(checkChoice(node.attributes, coordinateMode,
                     {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  QC_TRY(checkChoice(node.attributes, aspectPolicy, {"stretch", "not_larger", "not_smaller"}));
  if (crops(node.attributes) && node.attributes.reals("roi").size() != 2 * input.shape().size())
    return invalidInput("roi needs ", 2 * input.rank(), " entries");
  Shape shape = QC_TRY(targetOf(node.attributes, input)).shape;
  if (elementCount(input.shape()) == 0 && elementCount(shape) != 0)
    return invalidInput("an empty tensor cannot be enlarged");
  return Types{input.withShape(shape)};
}

/// How the output positions along an axis lie in the input.
class AxisMap {
public:
  AxisMap(NodeLowering &node, size_t axis)
      : node_(node), axis_(axis), from_(node.shape(0)[axis]), to_(node.resultShape()[axis]),
        target_(*targetOf(node.attributes(), node.operand(0).type)) {
    node.require(less(0, from_) | equal(to_, 0), "an empty tensor cannot be enlarged");
  }

  bool isKept() const { return keepsAxis(node_.attributes(), node_.shape(0), target_, axis_); }
  Expr last() const { return maximum(from_ - 1, 0); }
  Expr scale() const {
    return target_.scales.empty() ? real(to_) / real(from_) : number(target_.scales[axis_]);
  }
  /// Fails for a scale that follows from sizes that vary.
  float fixedScale() const {
    return target_.scales.empty() ? static_cast<float>(node_.fixed(to_)) / node_.fixed(from_)
                                  : target_.scales[axis_];
  }

  Expr coordinate(const Expr &position) const {
    const std::string &mode = node_.attributes().text(coordinateMode);
    Expr x = cast(Float32, position);
    if (crops(node_.attributes()))
      return cropped(x);
    return select(equal(scale(), 1), x, transformed(mode, x));
  }

  /// `entry` of the coordinate of an output position, as an int64 or a float32, through a table.
  Expr tabulated(const Expr &position, const std::function<Expr(const Expr &)> &entry) const {
    if (!isStatic({from_, to_})) {
      Exprs each = axesOver({to_});
      Expr value = entry(coordinate(each[0]));
      BufferId table = node_.temporary("table", value.kind(), {to_});
      node_.add({.extents = {to_}, .stores = {{table, each, value}}});
      return node_.program().load(table, {position});
    }
    Ints integers;
    Floats reals;
    for (int64_t at = 0; at < to_.value(); ++at) {
      Expr value = entry(coordinate(Expr::index(at)));
      if (isFloat(value.kind()))
        reals.push_back(static_cast<float>(value.value().real));
      else
        integers.push_back(value.value().integer);
    }
    return reals.empty() ? node_.lookUp(integers, position) : node_.lookUp(reals, position);
  }

private:
  static Expr number(float value) { return Expr::number(Float32, value); }
  static Expr real(const Dim &size) { return cast(Float32, Expr::size(size)); }

  Expr transformed(const std::string &mode, const Expr &x) const {
    if (mode == "asymmetric")
      return x / scale();
    if (mode == "tf_half_pixel_for_nn")
      return (x + 0.5) / scale();
    if (mode == "align_corners")
      return select(equal(to_, 1), 0, x * real(from_ - 1) / real(to_ - 1));
    if (mode == "half_pixel_symmetric")
      return real(from_) * (1 - real(to_) / (real(from_) * scale())) / 2 + (x + 0.5) / scale() -
             0.5;
    Expr centre = (x + 0.5) / scale() - 0.5;
    return mode == "pytorch_half_pixel" ? select(equal(to_, 1), 0, centre) : centre;
  }

  Expr cropped(const Expr &x) const {
    const Floats &roi = node_.attributes().reals("roi");
    float start = roi[axis_];
    float end = roi[axis_ + roi.size() / 2];
    Expr span = real(from_ - 1);
    return select(equal(to_, 1), span * ((start + end) / 2),
                  span * start + x * (end - start) * span / real(to_ - 1));
  }

  NodeLowering &node_;
  size_t axis_;
  Dim from_;
  Dim to_;
  Target target_;
};

/// Fills the result with `value`, except where a crop leaves the input.
void fillInside(NodeLowering &node, Expr value) {
  Exprs index = node.resultAxes();
  for (size_t axis = 0; crops(node.attributes()) && axis < index.size(); ++axis) {
    AxisMap map(node, axis);
    if (map.isKept())
      continue;
    Expr isOutside = map.tabulated(index[axis], [&](const Expr &x) {
      return cast(Int64, less(x, 0) | less(cast(Float32, map.last()), x));
    });
    value = select(equal(isOutside, 0), value,
                   node.literal(node.attributes().real("extrapolation_value")));
  }
  node.fill(value);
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
    AxisMap map(node, axis);
    if (map.isKept())
      continue;
    index[axis] = map.tabulated(index[axis], [&](const Expr &coordinate) {
      Expr x = cast(Float64, coordinate);
      Expr nearest = mode == "floor"               ? floor(x)
                     : mode == "ceil"              ? ceil(x)
                     : mode == "round_prefer_ceil" ? floor(x + 0.5)
                                                   : ceil(x - 0.5);
      return clamp(cast(Int64, nearest), 0, map.last());
    });
  }
  fillInside(node, node.read(0, index));
}

Result<Types> inferLinear(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  Types result = QC_TRY(inferResize(node));
  Target target = *targetOf(node.attributes, node.operands[0]);
  int resized = 0;
  for (int axis = 0; axis < result[0].rank(); ++axis)
    resized += !keepsAxis(node.attributes, node.operands[0].shape(), target, axis);
  if (resized > maxInterpolatedAxes)
    return unsupported("it resizes more axes than the limit of ", maxInterpolatedAxes);
  return result;
}

struct Neighbours {
  size_t axis;
  Expr below;
  Expr above;
  Expr fraction;
};

Expr interpolate(NodeLowering &node, Exprs index, std::span<const Neighbours> axes) {
  if (axes.empty())
    return node.read(0, index);
  const auto &[axis, below, above, fraction] = axes.front();
  index[axis] = below;
  Expr lower = interpolate(node, index, axes.subspan(1));
  if (fraction == Expr::number(Float32, 0))
    return lower;
  index[axis] = above;
  return lower * (1 - fraction) + interpolate(node, index, axes.subspan(1)) * fraction;
}

void lowerLinear(NodeLowering &node) {
  Exprs index = node.resultAxes();
  std::vector<Neighbours> axes;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    AxisMap map(node, axis);
    if (map.isKept())
      continue;
    Expr below = map.tabulated(index[axis],
                               [&](const Expr &x) { return clamp(cast(Int64, x), 0, map.last()); });
    Expr fraction = map.tabulated(index[axis], [&](const Expr &x) {
      return select(less(0, x) & less(cast(Int64, x), map.last()), x - floor(x), 0);
    });
    axes.push_back({axis, below, minimum(below + 1, map.last()), fraction});
  }
  fillInside(node, interpolate(node, index, axes));
}

Result<Types> inferFiltered(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  QC_TRY(checkChoice(node.attributes, "mode", {"linear", "cubic"}));
  return inferResize(node);
}

using Elements = std::function<Expr(const Exprs &)>;

/// Resizes one axis of `source`, which gives the shape `shape`.
Elements filterAxis(NodeLowering &node, const Elements &source, const Shape &shape, size_t axis) {
  const Attributes &attributes = node.attributes();
  const Program &program = node.program();
  AxisMap map(node, axis);
  bool isCubic = attributes.text("mode") == "cubic";
  // Antialiasing widens the filter by as much as the axis shrinks.
  float density =
      attributes.integer("antialias") ? std::clamp(map.fixedScale(), 0x1p-30F, 1.0F) : 1;
  auto reach = static_cast<int64_t>(std::ceil((isCubic ? 2 : 1) / density));

  Shape table = {shape[axis], 2 * reach};
  Exprs at = axesOver(table);
  Expr x = map.coordinate(at[0]);
  Expr position = cast(Int64, floor(x)) + at[1] + (1 - reach);
  Expr distance = (cast(Float32, position) - x) * density;
  Expr weight =
      isCubic ? cubicWeight(distance, attributes.real("cubic_coeff_a")) : linearWeight(distance);
  if (attributes.integer("exclude_outside"))
    weight = select(isInside({&position, 1}, {node.shape(0)[axis]}), weight, 0);
  BufferId positions = node.temporary("positions", Int64, table);
  BufferId weights = node.temporary("weights", Float32, table);
  node.add({.extents = table,
            .stores = {{positions, at, clamp(position, 0, map.last())}, {weights, at, weight}}});
  BufferId totals =
      reduceRows(node, {table[0]}, table[1], ExprOp::Add, [&](const Exprs &row, const Expr &tap) {
        return program.load(weights, {row[0], tap});
      });

  Exprs axes = axesOver(shape);
  Exprs tap = {axes[axis], Expr::axis(std::ssize(axes), table[1])};
  Exprs index = axes;
  index[axis] = program.load(positions, tap);
  BufferId filtered = node.temporary("filtered", Float32, shape);
  node.reduce(shape, {{table[1]}, ExprOp::Add, source(index) * program.load(weights, tap)},
              [&](const Expr &sum) {
                return Store{filtered, axes, sum / program.load(totals, {axes[axis]})};
              });
  return [&program, filtered](const Exprs &element) { return program.load(filtered, element); };
}

void lowerFiltered(NodeLowering &node) {
  Elements elements = [&](const Exprs &index) { return node.read(0, index); };
  Shape shape = node.shape(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = node.resultShape()[axis];
    if (!AxisMap(node, axis).isKept())
      elements = filterAxis(node, elements, shape, axis);
  }
  fillInside(node, elements(node.resultAxes()));
}

} // namespace

OpDefs resizeOps() {
  std::vector<AttributeSpec> attributes = {
      {"scales", Floats()},         {"sizes", Shape()}, {coordinateMode, "half_pixel"},
      {aspectPolicy, "stretch"},    {"axes", Ints()},   {"roi", Floats()},
      {"extrapolation_value", 0.0F}};
  return {
      {"ResizeNearest", "resampling by the nearest element", 1, 1,
       joined(attributes, {{"nearest_mode", "round_prefer_floor"}}), QuantRule::PassesThrough,
       inferNearest, lowerNearest},
      {"ResizeLinear", "resampling by linear interpolation", 1, 1, attributes, QuantRule::Computes,
       inferLinear, lowerLinear},
      {"ResizeFiltered", "resampling by a cubic filter, or by one that is widened to antialias", 1,
       1,
       joined(attributes, {{"mode", "cubic"},
                           {"cubic_coeff_a", -0.75F},
                           {"antialias", 0},
                           {"exclude_outside", 0}}),
       QuantRule::Computes, inferFiltered, lowerFiltered},
  };
}

} // namespace qc
