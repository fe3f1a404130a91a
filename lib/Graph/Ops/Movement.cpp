// Ops that move elements without changing them.
#include "Ops/Ops.h"
#include "qc/Support/Limits.h"

namespace qc {
namespace {

Result<Types> inferReshape(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Shape &shape = node.attributes.shape("shape");
  if (!mayEqual(elementCount(shape), elementCount(input.shape())))
    return invalidInput("shape ", toString(input.shape()), " cannot become ", toString(shape));
  return Types{input.withShape(shape)};
}

/// Cuts both shapes wherever they hold the same count so far, so that a free dimension that only
/// passes through takes no part in the arithmetic of the others.
void lowerReshape(NodeLowering &node) {
  std::span<const Dim> from = node.shape(0);
  std::span<const Dim> to = node.resultShape();
  node.requireEqual(elementCount(from), elementCount(to));
  Exprs axes = axesOver(node.shape(0));
  Exprs index;
  auto moveFront = [&](size_t fromCount, size_t toCount) {
    Expr position = flattenIndex(std::span(axes).last(from.size()).first(fromCount),
                                 {from.begin(), from.begin() + fromCount});
    index = joined(index, unflattenIndex(position, {to.begin(), to.begin() + toCount}));
    from = from.subspan(fromCount);
    to = to.subspan(toCount);
  };
  for (size_t fromCount = 1; fromCount <= from.size(); ++fromCount)
    for (size_t toCount = 1; fromCount > 0 && toCount <= to.size(); ++toCount)
      if (elementCount(from.first(fromCount)) == elementCount(to.first(toCount)))
        moveFront(std::exchange(fromCount, 0), toCount);
  moveFront(from.size(), to.size());
  node.scatter(0, index);
}

template <typename T>
std::vector<T> permuted(const std::vector<T> &items, const Ints &permutation) {
  std::vector<T> result;
  for (int64_t from : permutation)
    result.push_back(items[from]);
  return result;
}

Result<Types> inferTranspose(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Ints &permutation = node.attributes.integers("perm");
  QC_TRY(checkList("perm", permutation, input.rank(), 0));
  for (int64_t axis = 0; axis < input.rank(); ++axis)
    if (std::ranges::count(permutation, axis) != 1)
      return invalidInput("perm [", join(permutation), "] is not a permutation");
  return Types{input.withShape(permuted(input.shape(), permutation))};
}

void lowerTranspose(NodeLowering &node) {
  node.scatter(0, permuted(axesOver(node.shape(0)), node.attributes().integers("perm")));
}

Result<Types> inferConcat(const NodeSignature &node) {
  QC_TRY(checkSameKind(node.operands));
  int64_t axis = node.attributes.integer("axis");
  QC_TRY(checkAxis(axis, node.operands[0]));
  Shape shape = node.operands[0].shape();
  for (const Type &part : dropFront(node.operands, 1)) {
    bool fits = part.rank() == std::ssize(shape);
    for (int dim = 0; fits && dim < part.rank(); ++dim)
      fits = dim == axis || mayEqual(shape[dim], part.dim(dim));
    if (!fits)
      return invalidInput("shapes ", toString(node.operands[0].shape()), " and ",
                          toString(part.shape()), " cannot be joined along axis ", axis);
    shape[axis] = shape[axis] + part.dim(axis);
  }
  return Types{node.operands[0].withShape(shape)};
}

void lowerConcat(NodeLowering &node) {
  int64_t axis = node.attributes().integer("axis");
  Dim start = 0;
  for (size_t part = 0; part < node.operandCount(); ++part) {
    Exprs index = axesOver(node.shape(part));
    for (int64_t dim = 0; dim < std::ssize(index); ++dim)
      if (dim != axis)
        node.requireEqual(node.shape(part)[dim], node.resultShape()[dim]);
    index[axis] = index[axis] + start;
    // A cache's old part is in its place already.
    if (node.operand(part).buffer != node.result().buffer)
      node.scatter(part, index);
    start = start + node.shape(part)[axis];
  }
}

Result<Types> inferSlice(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Shape &starts = node.attributes.shape("starts");
  const Shape &sizes = node.attributes.shape("sizes");
  const Ints &steps = node.attributes.integers("steps");
  QC_TRY(checkList("steps", steps, input.rank(), -limits::maxTensorElements));
  if (starts.size() != steps.size() || sizes.size() != steps.size())
    return invalidInput("starts and sizes need ", input.rank(), " entries each");
  for (int axis = 0; axis < input.rank(); ++axis)
    for (const Dim &end : {starts[axis], starts[axis] + (sizes[axis] - 1) * steps[axis]})
      if (isStatic({end, sizes[axis], input.dim(axis)}) && sizes[axis] != 0 &&
          (end.value() < 0 || end.value() >= input.dim(axis).value()))
        return invalidInput("the slice leaves axis ", axis, " of ", toString(input.shape()));
  return Types{input.withShape(sizes)};
}

/// Fills the result from the first operand, with each dimension's index mapped on its own.
void gatherByDim(NodeLowering &node, const std::function<Expr(size_t, const Expr &)> &source) {
  Exprs index = node.resultAxes();
  for (size_t dim = 0; dim < index.size(); ++dim)
    index[dim] = source(dim, index[dim]);
  node.fill(node.read(0, index));
}

void lowerSlice(NodeLowering &node) {
  gatherByDim(node, [&](size_t dim, const Expr &position) {
    int64_t step = node.attributes().integers("steps")[dim];
    const Dim &start = node.attributes().shape("starts")[dim];
    const Dim &count = node.resultShape()[dim];
    const Dim &size = node.shape(0)[dim];
    Dim last = start + (count - 1) * step;
    if (!(step > 0 ? start : last).isNonNegative() ||
        !(size - 1 - (step > 0 ? last : start)).isNonNegative())
      node.require(equal(count, 0) |
                       isInside(Exprs{Expr::size(start), Expr::size(last)}, {size, size}),
                   "the slice leaves its operand");
    return position * step + start;
  });
}

Result<Types> inferPad(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Ints &pads = node.attributes.integers("pads");
  QC_TRY(checkList("pads", pads, 2 * input.shape().size(), -limits::maxTensorElements));
  QC_TRY(checkChoice(node.attributes, "mode", {"constant", "edge", "reflect", "wrap"}));
  Shape shape = input.shape();
  for (int axis = 0; axis < input.rank(); ++axis) {
    auto [before, after] = std::pair(pads[axis], pads[axis + input.rank()]);
    Dim kept = shape[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    shape[axis] = shape[axis] + before + after;
    if (node.attributes.text("mode") != "constant" && kept.isConstant() && kept.value() < 1 &&
        shape[axis] != 0)
      return invalidInput("axis ", axis, " has no elements to pad with");
  }
  return Types{input.withShape(shape)};
}

/// Brings a position back into 0..size-1.
Expr foldInside(const std::string &mode, const Expr &position, const Dim &size) {
  if (mode == "edge" || isInside({&position, 1}, {size}) == Expr::number(ElemKind::Bool, 1))
    return clampInside({&position, 1}, {size})[0];
  Expr period = maximum(mode == "wrap" ? size : 2 * (size - 1), 1);
  Expr phase = (position % period + period) % period;
  return mode == "wrap" ? phase : minimum(phase, period - phase);
}

void lowerPad(NodeLowering &node) {
  const Ints &pads = node.attributes().integers("pads");
  const std::string &mode = node.attributes().text("mode");
  Exprs index = node.resultAxes();
  for (size_t dim = 0; dim < index.size(); ++dim) {
    // Negative pads crop first, and the other modes repeat only what is left.
    int64_t first = std::max<int64_t>(-pads[dim], 0);
    Dim kept = node.shape(0)[dim] - first + std::min<int64_t>(pads[dim + index.size()], 0);
    index[dim] = index[dim] - pads[dim];
    if (mode == "constant")
      continue;
    node.require(less(0, kept) | equal(node.resultShape()[dim], 0), "there is nothing to pad with");
    index[dim] = foldInside(mode, index[dim] - first, kept) + first;
  }
  node.fill(mode == "constant"
                ? node.readOr(0, index, node.literal(node.attributes().real("value")))
                : node.read(0, index));
}

Result<Types> inferExpand(const NodeSignature &node) {
  const Type &input = node.operands[0];
  return Types{
      input.withShape(QC_TRY(broadcastShapes(node.attributes.shape("shape"), input.shape())))};
}

void lowerExpand(NodeLowering &node) {
  node.fill(node.read(0, node.broadcast(node.resultAxes(), node.resultShape(), node.shape(0))));
}

Result<Types> inferTile(const NodeSignature &node) {
  const Ints &repeats = node.attributes.integers("repeats");
  Shape shape = node.operands[0].shape();
  QC_TRY(checkList("repeats", repeats, shape.size(), 0));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] * repeats[axis];
  return Types{node.operands[0].withShape(shape)};
}

void lowerTile(NodeLowering &node) {
  gatherByDim(node, [&](size_t dim, const Expr &at) {
    return node.attributes().integers("repeats")[dim] == 1 ? at
                                                           : at % maximum(node.shape(0)[dim], 1);
  });
}

Result<Types> inferGather(const NodeSignature &node) {
  const Type &input = node.operands[0];
  int64_t axis = node.attributes.integer("axis");
  QC_TRY(checkAxis(axis, input));
  if (!isInteger(node.operands[1].kind()))
    return invalidInput("its indices are ", node.operands[1].kind(), ", not integers");
  if (const Dim &size = input.dim(axis); size.isConstant() && node.constants[1])
    for (int64_t index : node.constants[1]->toVector<int64_t>())
      if (index < -size.value() || index >= size.value())
        return invalidInput("index ", index, " is outside axis ", axis, " of ",
                            toString(input.shape()));
  Shape before = dropBack(input.shape(), input.rank() - axis);
  return Types{input.withShape(
      joined(joined(before, node.operands[1].shape()), dropFront(input.shape(), axis + 1)))};
}

void lowerGather(NodeLowering &node) {
  int64_t axis = node.attributes().integer("axis");
  Exprs index = node.resultAxes();
  auto first = index.begin() + axis;
  auto end = first + std::ssize(node.shape(1));
  Expr source = checkedIndex(node, 1, {first, end}, node.shape(0)[axis]);
  index.insert(index.erase(first, end), source);
  node.fill(node.read(0, index));
}

Result<Types> inferSizes(const NodeSignature &node) {
  int64_t count = std::ssize(node.attributes.shape("values"));
  if (node.attributes.integer("scalar") == 0)
    return Types{Type(ElemKind::Int64, {count})};
  if (count != 1)
    return invalidInput("a scalar cannot hold ", count, " sizes");
  return Types{Type(ElemKind::Int64, {})};
}

void lowerSizes(NodeLowering &node) {
  const Shape &values = node.attributes().shape("values");
  Expr position = flattenIndex(node.resultAxes(), node.resultShape());
  Ints known;
  for (const Dim &value : values)
    known.push_back(value.isConstant() ? value.value() : 0);
  Expr size = node.lookUp(known, position);
  for (size_t i = 0; i < values.size(); ++i)
    if (!values[i].isConstant())
      size = select(equal(position, i), values[i], size);
  node.fill(size);
}

} // namespace

OpDefs movementOps() {
  constexpr QuantRule moves = QuantRule::PassesThrough;
  return {
      {"Reshape",
       "the same elements in another shape",
       1,
       1,
       {required("shape", Shape())},
       moves,
       inferReshape,
       lowerReshape},
      {"Transpose",
       "the axes in another order",
       1,
       1,
       {required("perm", Ints())},
       moves,
       inferTranspose,
       lowerTranspose},
      {"Concat",
       "the operands joined along an axis",
       1,
       OpDef::anyCount,
       {required("axis", 0)},
       moves,
       inferConcat,
       lowerConcat},
      {"Slice",
       "evenly spaced elements along each axis",
       1,
       1,
       {required("starts", Shape()), required("sizes", Shape()), required("steps", Ints())},
       moves,
       inferSlice,
       lowerSlice},
      {"Pad",
       "x with each axis lengthened or cropped at its ends",
       1,
       1,
       {required("pads", Ints()), {"mode", "constant"}, {"value", 0.0F}},
       moves,
       inferPad,
       lowerPad},
      {"Expand",
       "x broadcast with a shape",
       1,
       1,
       {required("shape", Shape())},
       moves,
       inferExpand,
       lowerExpand},
      {"Tile",
       "x repeated along each axis",
       1,
       1,
       {required("repeats", Ints())},
       moves,
       inferTile,
       lowerTile},
      {"Gather",
       "the slices along an axis at the indices",
       2,
       2,
       {{"axis", 0}},
       moves,
       inferGather,
       lowerGather},
      {"Sizes",
       "dimensions as int64 values",
       0,
       0,
       {required("values", Shape()), {"scalar", 0}},
       QuantRule::Never,
       inferSizes,
       lowerSizes},
  };
}

} // namespace qc
