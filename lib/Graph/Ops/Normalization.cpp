// Normalizations over the channel axis.
#include "Ops/Ops.h"
#include "qc/Kernel/Math.h"

namespace qc {
namespace {

Result<Types> inferBatchNormalization(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  const Type &input = node.operands[0];
  QC_TRY(checkMinimumRank(input, 2));
  for (const Type &parameter : dropFront(node.operands, 1))
    QC_TRY(checkVector("a parameter", parameter, input.dim(1)));
  return Types{input};
}

void lowerBatchNormalization(NodeLowering &node) {
  enum Operand { Input, Scale, Bias, Mean, Variance };
  // The square root and the division are done once a channel, not once an element.
  Shape channels = {node.resultShape()[1]};
  for (Operand parameter : {Scale, Bias, Mean, Variance})
    node.requireEqual(node.shape(parameter)[0], channels[0]);
  Exprs each = axesOver(channels);
  BufferId factors = node.temporary("factor", ElemKind::Float32, channels);
  Expr deviation = sqrt(node.read(Variance, each) + node.attributes().real("epsilon"));
  node.add({.extents = channels, .stores = {{factors, each, node.read(Scale, each) / deviation}}});

  Exprs channel = {node.resultAxes()[1]};
  Expr centered = node.read(Input, node.resultAxes()) - node.read(Mean, channel);
  node.fill(centered * node.program().load(factors, channel) + node.read(Bias, channel));
}

Result<Types> inferLrn(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  QC_TRY(checkMinimumRank(node.operands[0], 2));
  QC_TRY(checkList("size", {node.attributes.integer("size")}, 1, 1));
  return node.operands;
}

void lowerLrn(NodeLowering &node) {
  const Attributes &attributes = node.attributes();
  int64_t size = attributes.integer("size");
  Exprs axes = node.resultAxes();
  Exprs neighbour = axes;
  neighbour[1] = axes[1] + Expr::axis(std::ssize(axes), size) - (size - 1) / 2;
  Expr element = node.readOr(0, neighbour, node.literal(0));
  node.reduce(node.resultShape(), {{size}, ExprOp::Add, element * element}, [&](const Expr &sum) {
    Expr base = sum * (attributes.real("alpha") / size) + attributes.real("bias");
    Expr exponent = Expr::number(ElemKind::Float32, attributes.real("beta"));
    return node.write(axes, node.read(0, axes) / pow(base, exponent));
  });
}

} // namespace

OpDefs normalizationOps() {
  return {
      {"BatchNormalization",
       "(x - mean) / sqrt(variance + epsilon) * scale + bias, by channel",
       5,
       5,
       {{"epsilon", 1e-5F}},
       QuantRule::Computes,
       inferBatchNormalization,
       lowerBatchNormalization},
      {"LRN",
       "x over a power of the energy in neighbouring channels",
       1,
       1,
       {required("size", 0), {"alpha", 1e-4F}, {"beta", 0.75F}, {"bias", 1.0F}},
       QuantRule::Computes,
       inferLrn,
       lowerLrn},
  };
}

} // namespace qc
