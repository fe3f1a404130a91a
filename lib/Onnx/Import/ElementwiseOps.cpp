// Element-wise ONNX ops that differ from the op table's.
#include "Import/Kinds.h"
#include "Import/QuantizationOps.h"

#include <cmath>

namespace qc::onnx {
namespace {

/// Joins any number of inputs with an op of two operands.
Result<NodeSpec> chain(NodeImport &node, const std::string &op) {
  ValueIds inputs = QC_TRY(node.inputs());
  if (inputs.size() == 1)
    return NodeSpec{"Identity", inputs};
  ValueId joined = inputs.front();
  for (size_t i = 1; i + 1 < inputs.size(); ++i)
    joined = QC_TRY(node.add({op, {joined, inputs[i]}}));
  return NodeSpec{op, {joined, inputs.back()}};
}

Result<NodeSpec> extreme(NodeImport &node) { return chain(node, node.op()); }
Result<NodeSpec> sum(NodeImport &node) { return chain(node, "Add"); }

Result<NodeSpec> mean(NodeImport &node) {
  Spelling s(node);
  ValueId total = s.add(QC_TRY(sum(node)));
  return s.finish({s("Div", {total, numberLike(s, total, QC_TRY(node.inputs()).size())})});
}

Result<NodeSpec> pow(NodeImport &node) {
  Spelling s(node);
  ElemKind kind = node.type(0).kind();
  if (isFloat(kind) || !isFloat(node.type(1).kind()))
    return s.finish({s("Pow", {node.input(0), s.cast(node.input(1), kind)})});
  // A power that is whole may come out just below, and would then be truncated to one less.
  ValueId power = s("Pow", {widened(s, node.input(0)), s.cast(node.input(1), ElemKind::Float64)});
  ValueId whole = s("Round", {power});
  ValueId isWhole = s("LessOrEqual", {s("Abs", {s("Sub", {power, whole})}),
                                      s("Abs", {s("Mul", {power, numberLike(s, power, 1e-14)})})});
  return s.finish({s.cast(s("Where", {isWhole, whole, power}), kind)});
}

Result<NodeSpec> isInf(NodeImport &node) {
  bool findsNegative = node.integer("detect_negative", 1) != 0;
  bool findsPositive = node.integer("detect_positive", 1) != 0;
  ValueId x = node.input(0);
  if (!isFloat(node.type(0).kind()))
    return invalidInput("its input is ", node.type(0), ", not floats");
  Spelling s(node);
  double wanted = findsPositive ? INFINITY : findsNegative ? -INFINITY : NAN;
  return s.finish(
      {s("Equal", {findsNegative && findsPositive ? s("Abs", {x}) : x, numberLike(s, x, wanted)})});
}

/// For integers, and for bounds that are computed.
Result<NodeSpec> clipWithTensors(NodeImport &node) {
  NodeSpec spec{"Identity", {node.input(0)}};
  if (node.has(1))
    spec = {"Max", {node.input(0), node.input(1)}};
  if (node.has(2))
    spec = {"Min", {node.has(1) ? QC_TRY(node.add(spec)) : node.input(0), node.input(2)}};
  return spec;
}

Result<NodeSpec> clip(NodeImport &node) {
  float bounds[] = {-INFINITY, INFINITY};
  if (node.opset() < 11) {
    bounds[0] = node.find<float>("min").value_or(bounds[0]);
    bounds[1] = node.find<float>("max").value_or(bounds[1]);
  } else if (node.type(0).kind() != ElemKind::Float32) {
    return clipWithTensors(node);
  }
  for (size_t position = 1; position <= 2 && node.opset() >= 11; ++position) {
    if (!node.has(position))
      continue;
    std::optional<Tensor> bound = node.known(position);
    if (!bound)
      return clipWithTensors(node);
    if (bound->size() != 1)
      return invalidInput("a bound is ", bound->type(), ", not a scalar");
    bounds[position - 1] = bound->toVector<float>().front();
  }
  // Bounds that cross give the upper one.
  return NodeSpec{
      "Clip", {node.input(0)}, {{"min", std::min(bounds[0], bounds[1])}, {"max", bounds[1]}}};
}

Result<NodeSpec> cast(NodeImport &node) {
  node.ignore({"saturate", "round_mode"}); // They concern float8 only.
  if (node.op() == "CastLike")
    return castTo(node, dataTypeOf(node.type(1)));
  return castTo(node, QC_TRY(node.require<int64_t>("to")));
}

Result<NodeSpec> dropout(NodeImport &node) {
  node.ignore({"ratio", "seed"});
  node.ignoreInput(1);
  auto isZero = [&](size_t position) -> Result<bool> {
    return QC_TRY(node.constant(position)).toVector<double>() == std::vector<double>{0};
  };
  if (node.has(2) && !QC_TRY(isZero(2)) && !(node.has(1) && QC_TRY(isZero(1))))
    return unsupported("training mode is not supported");
  Spelling s(node);
  ValueId kept =
      node.opset() < 10 ? numberLike(s, node.input(0), 1) : s.constant(Tensor::scalar(true));
  return s.finish({s("Identity", {node.input(0)}), s.expand(kept, node.shape(0))});
}

Result<NodeSpec> identity(NodeImport &node) {
  NodeSpec spec{"Identity", {node.input(0)}};
  if (node.type(0).isQuantized())
    spec.quantization = node.type(0).quantization();
  return spec;
}

} // namespace

Result<NodeSpec> importSameOp(NodeImport &node) {
  return NodeSpec{node.op(), QC_TRY(node.inputs()), node.attributesOf(node.op())};
}

ImportRules elementwiseRules() {
  return {
      {"Cast", 1, cast, true},
      {"CastLike", 2, cast, true},
      {"Clip", 1, clip},
      {"Dropout", 1, dropout},
      {"Identity", 1, identity, true},
      {"IsInf", 1, isInf},
      {"IsNaN", 1, importSameOp},
      {"Max", 1, extreme},
      {"Mean", 1, mean},
      {"Min", 1, extreme},
      {"Mod", 2, importSameOp},
      {"Pow", 2, pow},
      {"Sum", 1, sum},
  };
}

} // namespace qc::onnx
