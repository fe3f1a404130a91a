// Matrix products.
#include "Ops/Ops.h"
#include "Ops/ProductLowering.h"

namespace qc {
namespace {

Status checkDepth(const Type &input, const Type &weights, int depthAxis) {
  if (!mayEqual(input.shape().back(), weights.dim(depthAxis)))
    return invalidInput("shapes ", toString(input.shape()), " and ", toString(weights.shape()),
                        " cannot be multiplied");
  return {};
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
  int64_t depth = node.extents(0).back();
  Expr k = Expr::axis(std::ssize(axes), depth);
  ProductLowering(node).add({node.resultExtents(),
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
  Extents a = node.extents(0);
  Extents b = node.extents(1);
  Exprs axes = node.resultAxes();
  Exprs batch = dropBack(axes, (a.size() > 1) + (b.size() > 1));
  Expr k = Expr::axis(std::ssize(axes), a.back());
  Exprs input = broadcastIndex(batch, batchOf(a));
  if (a.size() > 1)
    input.push_back(axes[batch.size()]);
  input.push_back(k);
  Exprs weights = joined(broadcastIndex(batch, batchOf(b)), {k});
  if (b.size() > 1)
    weights.push_back(axes.back());
  ProductLowering(node).add({node.resultExtents(), {a.back()}, input, weights, axes});
}

std::optional<int> columnAxis(const Type &matrix) {
  return matrix.rank() > 1 ? std::optional(matrix.rank() - 1) : std::nullopt;
}

} // namespace

OpDefs matrixOps() {
  return {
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
}

} // namespace qc
