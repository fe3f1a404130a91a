// Matrix products.
#include "Ops/Ops.h"
#include "Ops/ProductLowering.h"

namespace qc {
namespace {

Status checkDepth(const Type &input, const Type &weights, int weightsDim) {
  if (!mayEqual(input.shape().back(), weights.dim(weightsDim)))
    return invalidInput("shapes ", toString(input.shape()), " and ", toString(weights.shape()),
                        " cannot be multiplied");
  return {};
}

/// The input's last dimension, which the weights must share.
Dim sharedDepth(NodeLowering &node, size_t weightsDim) {
  const Dim &ofWeights = node.shape(1)[weightsDim];
  node.requireEqual(node.shape(0).back(), ofWeights);
  return ofWeights.isConstant() ? ofWeights : node.shape(0).back();
}

Dim depthOf(const Type &input, const Type &) { return input.shape().back(); }

Result<Types> inferFullyConnected(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  const Type &input = node.operands[0];
  const Type &weights = node.operands[1];
  QC_TRY(checkMinimumRank(input, 1));
  if (weights.rank() != 2)
    return invalidInput("weights of shape ", toString(weights.shape()), " are not a matrix");
  QC_TRY(checkDepth(input, weights, 1));
  if (node.operands.size() > 2)
    QC_TRY(checkVector("the bias", node.operands[2], weights.dim(0)));
  return Types{input.withShape(joined(dropBack(input.shape(), 1), {weights.dim(0)}))};
}

void lowerFullyConnected(NodeLowering &node) {
  Exprs axes = node.resultAxes();
  Dim depth = sharedDepth(node, 1);
  Expr k = Expr::axis(std::ssize(axes), depth);
  ProductLowering(node).add({node.resultShape(),
                             {depth},
                             joined(dropBack(axes, 1), {k}),
                             {axes.back(), k},
                             axes,
                             axes.back()});
}

/// What is left of an operand's dimensions without its matrix, or its vector.
template <typename T>
std::vector<T> batchOf(const std::vector<T> &dims) {
  return dropBack(dims, std::min<size_t>(dims.size(), 2));
}

Result<Types> inferMatMul(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  const Type &a = node.operands[0];
  const Type &b = node.operands[1];
  QC_TRY(checkMinimumRank(a, 1));
  QC_TRY(checkMinimumRank(b, 1));
  QC_TRY(checkDepth(a, b, std::max(b.rank() - 2, 0)));
  Shape shape = QC_TRY(broadcastShapes(batchOf(a.shape()), batchOf(b.shape())));
  if (a.rank() > 1)
    shape.push_back(a.dim(a.rank() - 2));
  if (b.rank() > 1)
    shape.push_back(b.shape().back());
  return Types{a.withShape(shape)};
}

void lowerMatMul(NodeLowering &node) {
  const Shape &a = node.shape(0);
  const Shape &b = node.shape(1);
  Exprs axes = node.resultAxes();
  Shape batchShape = dropBack(node.resultShape(), (a.size() > 1) + (b.size() > 1));
  Exprs batch = axesOver(batchShape);
  Dim depth = sharedDepth(node, batchOf(b).size());
  Expr k = Expr::axis(std::ssize(axes), depth);
  Exprs input = node.broadcast(batch, batchShape, batchOf(a));
  if (a.size() > 1)
    input.push_back(axes[batch.size()]);
  input.push_back(k);
  Exprs weights = joined(node.broadcast(batch, batchShape, batchOf(b)), {k});
  if (b.size() > 1)
    weights.push_back(axes.back());
  ProductLowering(node).add({node.resultShape(), {depth}, input, weights, axes});
}

std::optional<int> columnAxis(const Type &matrix) {
  return matrix.rank() > 1 ? std::optional(matrix.rank() - 1) : std::nullopt;
}

} // namespace

OpDefs matrixOps() {
  OpDefs ops = {
      {"FullyConnected",
       "x [..., K] times the transpose of weights [N, K], plus a bias [N]",
       2,
       3,
       {},
       QuantRule::Multiplies,
       inferFullyConnected,
       lowerFullyConnected,
       [](const Type &) { return 0; },
       depthOf},
      {"MatMul",
       "the matrix product, with NumPy's rules",
       2,
       2,
       {},
       QuantRule::Multiplies,
       inferMatMul,
       lowerMatMul,
       columnAxis,
       depthOf},
  };
  ops.push_back(integerForm(ops.back()));
  return ops;
}

} // namespace qc
