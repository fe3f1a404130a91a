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

void lowerReshape(NodeLowering &node) {
  Expr position = flattenIndex(axesOver(node.extents(0)), node.extents(0));
  node.scatter(0, unflattenIndex(position, node.resultExtents()));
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
  node.scatter(0, permuted(axesOver(node.extents(0)), node.attributes().integers("perm")));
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
  int64_t start = 0;
  for (size_t part = 0; part < node.operandCount(); ++part) {
    Exprs index = axesOver(node.extents(part));
    index[axis] = index[axis] + start;
    node.scatter(part, index);
    start += node.extents(part)[axis];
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
    return position * node.attributes().integers("steps")[dim] +
           node.attributes().shape("starts")[dim].value();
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
Expr foldInside(const std::string &mode, const Expr &position, int64_t size) {
  if (mode == "edge" || size == 1 || position.range().isWithin(0, size - 1))
    return clamp(position, 0, size - 1);
  int64_t period = mode == "wrap" ? size : 2 * (size - 1);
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
    int64_t kept = node.extents(0)[dim] - first + std::min<int64_t>(pads[dim + index.size()], 0);
    index[dim] = index[dim] - pads[dim];
    if (mode != "constant")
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
  node.fill(node.read(0, broadcastIndex(node.resultAxes(), node.extents(0))));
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
  gatherByDim(node, [&](size_t dim, const Expr &at) { return at % node.extents(0)[dim]; });
}

Result<Types> inferGather(const NodeSignature &node) {
  const Type &input = node.operands[0];
  int64_t axis = node.attributes.integer("axis");
  QC_TRY(checkAxis(axis, input));
  if (!node.constants[1] || !isInteger(node.operands[1].kind()))
    return unsupported("its indices must be constant integers");
  if (const Dim &size = input.dim(axis); size.isConstant())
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
  Ints table = node.program().buffer(node.operand(1).buffer).contents->toVector<int64_t>();
  for (int64_t &entry : table)
    entry += entry < 0 ? node.extents(0)[axis] : 0;
  Exprs index = node.resultAxes();
  auto first = index.begin() + axis;
  auto end = first + std::ssize(node.extents(1));
  Expr source = node.lookUp(table, flattenIndex({first, end}, node.extents(1)));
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
  node.fill(node.lookUp(extentsOf(node.attributes().shape("values")),
                        flattenIndex(node.resultAxes(), node.resultExtents())));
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
       "the slices along an axis at constant indices",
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
