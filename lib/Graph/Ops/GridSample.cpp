// Resampling at points that another tensor gives.
#include "Ops/Interpolation.h"
#include "Ops/Ops.h"

namespace qc {
namespace {

using enum ElemKind;

constexpr float cubicSlope = -0.75F;
/// A coordinate is held within this, so that it stays an exact position.
constexpr float farthest = 1 << 23;

Result<Types> inferGridSample(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  QC_TRY(checkChoice(node.attributes, "mode", {"linear", "nearest", "cubic"}));
  QC_TRY(checkChoice(node.attributes, "padding_mode", {"zeros", "border", "reflection"}));
  const Type &input = node.operands[0];
  const Shape &grid = node.operands[1].shape();
  QC_TRY(checkMinimumRank(input, 3));
  if (std::ssize(grid) != input.rank() || !mayEqual(grid[0], input.dim(0)) ||
      !mayEqual(grid.back(), input.rank() - 2))
    return invalidInput("the grid ", toString(grid), " does not fit ", toString(input.shape()));
  return Types{
      input.withShape(joined({input.dim(0), input.dim(1)}, dropBack(dropFront(grid, 1), 1)))};
}

/// Mirrors `x` at the two ends until it lies between them.
Expr reflected(const Expr &x, const Expr &lowest, const Expr &highest) {
  Expr period = (highest - lowest) * 2;
  Expr distance = abs(x - lowest);
  Expr phase = distance - floor(distance / period) * period;
  return select(less(0, period), lowest + minimum(phase, period - phase), lowest);
}

/// The elements along one axis that each point of the grid reads, worked out once for all channels.
struct Taps {
  BufferId positions; ///< Outside the axis where a zero is read.
  BufferId weights;
};

Taps tapsAlong(NodeLowering &node, size_t axis, int64_t count) {
  const std::string &padding = node.attributes().text("padding_mode");
  bool alignsCorners = node.attributes().integer("align_corners") != 0;
  Shape domain = joined(dropBack(node.shape(1), 1), {count});
  Exprs at = axesOver(domain);
  // The grid lists its coordinates from the last axis to the first.
  Expr given = node.read(1, joined(dropBack(at, 1), {Expr::index(domain.size() - 1 - axis)}));
  Expr size = cast(Float32, Expr::size(node.shape(0)[axis]));
  Expr lowest = node.literal(alignsCorners ? 0 : -0.5F);
  Expr highest = size - 1 - lowest;
  Expr x = alignsCorners ? (given + 1) / 2 * (size - 1) : ((given + 1) * size - 1) / 2;
  x = clamp(x, -farthest, farthest);

  Expr first = count == 1 ? roundHalfEven(x) : floor(x) - (count / 2 - 1);
  Expr position = first + cast(Float32, at.back());
  Expr weight = count == 1   ? node.literal(1)
                : count == 2 ? linearWeight(position - x)
                             : cubicWeight(position - x, cubicSlope);
  if (padding == "reflection")
    position = reflected(position, lowest, highest);
  if (padding != "zeros")
    position = clamp(position, 0, size - 1);
  Taps taps{node.temporary("positions", Int32, domain), node.temporary("weights", Float32, domain)};
  node.add({.extents = domain,
            .stores = {{taps.positions, at, cast(Int32, position)}, {taps.weights, at, weight}}});
  return taps;
}

void lowerGridSample(NodeLowering &node) {
  const std::string &mode = node.attributes().text("mode");
  const Shape &shape = node.shape(0);
  node.requireEqual(node.shape(1)[0], shape[0]);
  node.requireEqual(node.shape(1).back(), std::ssize(shape) - 2);
  node.require(less(0, elementCount(dropFront(shape, 2))) | equal(shape[0] * shape[1], 0),
               "there is nothing to sample");
  int64_t count = mode == "nearest" ? 1 : mode == "linear" ? 2 : 4;
  Shape window(shape.size() - 2, count);
  Exprs axes = node.resultAxes();
  Exprs tap = axesOver(window, std::ssize(axes));
  Exprs index = {axes[0], axes[1]};
  Expr weight = node.literal(1);
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    Taps taps = tapsAlong(node, axis, count);
    Exprs at = joined(joined({axes[0]}, dropFront(axes, 2)), {tap[axis - 2]});
    index.push_back(cast(Int64, node.program().load(taps.positions, at)));
    weight = node.program().load(taps.weights, at) * weight;
  }
  node.reduce(node.resultShape(),
              {window, ExprOp::Add, node.readOr(0, index, node.literal(0)) * weight},
              [&](const Expr &sum) { return node.write(axes, sum); });
}

} // namespace

OpDefs gridSampleOps() {
  return {{"GridSample",
           "x interpolated at the points of a grid, whose coordinates run from -1 to 1",
           2,
           2,
           {{"mode", "linear"}, {"padding_mode", "zeros"}, {"align_corners", 0}},
           QuantRule::Computes,
           inferGridSample,
           lowerGridSample}};
}

} // namespace qc
