// Ops that read or write elements at positions which another tensor names, and Range.
#include "Ops/Rows.h"
#include "qc/Kernel/Math.h"

namespace qc {
namespace {

enum Operand { Data, Indices, Updates };

Result<Types> inferRange(const NodeSignature &node) {
  const Shape &count = node.attributes.shape("count");
  if (count.size() != 1)
    return invalidInput("count needs 1 entry, not ", count.size());
  return Types{Type(ElemKind::Int64, count)};
}

Result<Types> inferGatherElements(const NodeSignature &node) {
  const Type &data = node.operands[Data];
  const Type &indices = node.operands[Indices];
  int64_t axis = node.attributes.integer("axis");
  QC_TRY(checkAxis(axis, data));
  if (indices.kind() != ElemKind::Int32 && indices.kind() != ElemKind::Int64)
    return invalidInput("its indices are ", indices.kind(), ", not int32 or int64");
  bool fits = indices.rank() == data.rank();
  for (int dim = 0; fits && dim < data.rank(); ++dim)
    fits = dim == axis || !(indices.dim(dim) - data.dim(dim) - 1).isNonNegative();
  if (!fits)
    return invalidInput("indices ", toString(indices.shape()), " do not fit ",
                        toString(data.shape()));
  return Types{data.withShape(indices.shape())};
}

/// The element of the data that each of the indices names, over their axes.
Exprs elementIndex(NodeLowering &node) {
  int64_t axis = node.attributes().integer("axis");
  Exprs index = axesOver(node.shape(Indices));
  for (int64_t dim = 0; dim < std::ssize(index); ++dim)
    if (dim != axis && node.shape(Indices)[dim] != node.shape(Data)[dim])
      node.require(lessEqual(node.shape(Indices)[dim], node.shape(Data)[dim]),
                   "its indices are larger than its data");
  index[axis] = checkedIndex(node, Indices, index, node.shape(Data)[axis]);
  return index;
}

/// The shape of the slices that the indices name, after the shape in which they name them.
Result<Shape> slicesShape(const NodeSignature &node, int64_t batchDims) {
  const Shape &data = node.operands[Data].shape();
  const Shape &indices = node.operands[Indices].shape();
  if (node.operands[Indices].kind() != ElemKind::Int64)
    return invalidInput("its indices are ", node.operands[Indices].kind(), ", not int64");
  if (!indices.empty() && !indices.back().isConstant())
    return unsupported("the last axis of its indices needs one size, not ", indices.back());
  if (batchDims < 0 || batchDims >= std::ssize(indices) ||
      batchDims + indices.back().value() > std::ssize(data) ||
      !std::equal(data.begin(), data.begin() + batchDims, indices.begin(), mayEqual))
    return invalidInput("indices ", toString(indices), " with ", batchDims,
                        " batch dimensions do not fit ", toString(data));
  return joined(dropBack(indices, 1), dropFront(data, batchDims + indices.back().value()));
}

/// The element of the data for each one of the slices, whose shape is `slices`.
Exprs sliceIndex(NodeLowering &node, const Shape &slices, int64_t batchDims) {
  Shape paths = dropBack(node.shape(Indices), 1);
  Exprs path = axesOver(paths);
  Exprs index(path.begin(), path.begin() + batchDims);
  for (int64_t dim = 0; dim < batchDims; ++dim)
    node.requireEqual(paths[dim], node.shape(Data)[dim]);
  for (int64_t step = 0; step < node.shape(Indices).back().value(); ++step) {
    const Dim &size = node.shape(Data)[batchDims + step];
    Expr given = node.read(Indices, joined(path, {Expr::index(step)}));
    node.require(lessEqual(0 - size, given) & less(given, size), "an index is out of range", paths);
    index.push_back(clampInside(Exprs{select(less(given, 0), given + size, given)}, {size})[0]);
  }
  return joined(index, dropFront(axesOver(slices), paths.size()));
}

Result<Types> inferGatherNd(const NodeSignature &node) {
  Shape shape = QC_TRY(slicesShape(node, node.attributes.integer("batch_dims")));
  return Types{node.operands[Data].withShape(shape)};
}

void lowerGatherNd(NodeLowering &node) {
  int64_t batchDims = node.attributes().integer("batch_dims");
  node.fill(node.read(Data, sliceIndex(node, node.resultShape(), batchDims)));
}

Result<Types> inferScatter(const NodeSignature &node, const Shape &updates) {
  QC_TRY(checkSameKind(Types{node.operands[Data], node.operands[Updates]}));
  QC_TRY(checkChoice(node.attributes, "reduction", {"none", "add", "mul", "max", "min"}));
  if (node.attributes.text("reduction") != "none")
    QC_TRY(checkNotBool(node.operands[Data]));
  if (!std::ranges::equal(node.operands[Updates].shape(), updates, mayEqual))
    return invalidInput("its updates have shape ", toString(node.operands[Updates].shape()),
                        ", not ", toString(updates));
  return Types{node.operands[Data]};
}

Expr updated(const std::string &reduction, const Expr &old, const Expr &update) {
  if (reduction == "none")
    return update;
  if (reduction == "add" || reduction == "mul")
    return reduction == "add" ? old + update : old * update;
  return select(isNumber(update), reduction == "max" ? maximum(old, update) : minimum(old, update),
                update);
}

/// The updates are applied in order, so the last one for an element counts. `index` is over the
/// axes of `domain`, the shape that they must have.
void scatterTo(NodeLowering &node, const Shape &domain, const Exprs &index) {
  for (size_t dim = 0; dim < domain.size(); ++dim)
    node.requireEqual(node.shape(Updates)[dim], domain[dim]);
  Exprs all = node.resultAxes();
  BufferId work =
      node.temporary("work", node.workingKind(), node.resultShape(), BufferRole::Variable);
  node.add({.extents = node.resultShape(), .stores = {{work, all, node.read(Data, all)}}});
  Expr value = updated(node.attributes().text("reduction"), node.program().load(work, index),
                       node.read(Updates, axesOver(domain)));
  Sequence sequence;
  for (const Expr &position : index)
    if (position.op() == ExprOp::Axis)
      sequence.independentAxes.push_back(position.axisPosition());
  node.add({.extents = domain, .form = sequence, .stores = {{work, index, value}}});
  node.fill(node.program().load(work, all));
}

void lowerScatterNd(NodeLowering &node) {
  const Shape &indices = node.shape(Indices);
  Shape slices = joined(dropBack(indices, 1), dropFront(node.shape(Data), indices.back().value()));
  scatterTo(node, slices, sliceIndex(node, slices, 0));
}

} // namespace

OpDefs indexingOps() {
  return {
      {"Range",
       "0, 1, ..., count - 1 as int64 values",
       0,
       0,
       {required("count", Shape())},
       QuantRule::Never,
       inferRange,
       [](NodeLowering &node) { node.fill(node.resultAxes()[0]); }},
      {"GatherElements",
       "for each index, the element at that position along an axis",
       2,
       2,
       {{"axis", 0}},
       QuantRule::PassesThrough,
       inferGatherElements,
       [](NodeLowering &node) { node.fill(node.read(Data, elementIndex(node))); }},
      {"GatherND",
       "the slices that the rows of the indices name",
       2,
       2,
       {{"batch_dims", 0}},
       QuantRule::PassesThrough,
       inferGatherNd,
       lowerGatherNd},
      {"ScatterElements",
       "x with updates put or reduced into the elements that GatherElements would read",
       3,
       3,
       {{"axis", 0}, {"reduction", "none"}},
       QuantRule::Computes,
       [](const NodeSignature &node) -> Result<Types> {
         return inferScatter(node, QC_TRY(inferGatherElements(node))[0].shape());
       },
       [](NodeLowering &node) { scatterTo(node, node.shape(Indices), elementIndex(node)); }},
      {"ScatterND",
       "x with updates put or reduced into the slices that GatherND would read",
       3,
       3,
       {{"reduction", "none"}},
       QuantRule::Computes,
       [](const NodeSignature &node) -> Result<Types> {
         return inferScatter(node, QC_TRY(slicesShape(node, 0)));
       },
       lowerScatterNd},
  };
}

} // namespace qc
