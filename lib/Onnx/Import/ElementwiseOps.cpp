// Element-wise ONNX ops that differ from the op table's, and reductions.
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
  auto count = static_cast<float>(QC_TRY(node.inputs()).size());
  return NodeSpec{"Div",
                  {QC_TRY(node.add(QC_TRY(sum(node)))), node.addConstant(Tensor::scalar(count))}};
}

Result<NodeSpec> pow(NodeImport &node) {
  ValueId exponent = node.input(1);
  if (node.type(1).kind() != node.type(0).kind())
    exponent = QC_TRY(node.add(castSpec(exponent, node.type(0).kind())));
  return NodeSpec{"Pow", {node.input(0), exponent}};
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
    Result<Tensor> bound = node.constant(position);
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
  if (node.has(2) && QC_TRY(node.constant(2)).toVector<double>() != std::vector<double>{0})
    return unsupported("training mode is not supported");
  return NodeSpec{"Identity", {node.input(0)}};
}

Result<NodeSpec> identity(NodeImport &node) {
  NodeSpec spec{"Identity", {node.input(0)}};
  if (node.type(0).isQuantized())
    spec.quantization = node.type(0).quantization();
  return spec;
}

/// Reduces `x`, which has the shape of input 0, over the node's axes.
Result<NodeSpec> reduceWith(NodeImport &node, const std::string &op, ValueId x) {
  int rank = node.type(0).rank();
  int since = node.op() == "ReduceSum" ? 13 : 18;
  Ints axes = QC_TRY(resolveAxes(QC_TRY(node.list("axes", since, 1)), rank));
  int64_t keepsDims = node.integer("keepdims", 1) != 0;
  if (!node.integer("noop_with_empty_axes", 0) && axes.empty())
    axes = axisRange(0, rank);
  if (axes.empty())
    return NodeSpec{"Identity", {x}};
  std::ranges::sort(axes);
  return NodeSpec{op, {x}, {{"axes", axes}, {"keepdims", keepsDims}}};
}

Result<NodeSpec> reduce(NodeImport &node) { return reduceWith(node, node.op(), node.input(0)); }

Result<NodeSpec> reduceL1(NodeImport &node) {
  return reduceWith(node, "ReduceSum", QC_TRY(node.add({"Abs", {node.input(0)}})));
}

Result<NodeSpec> reduceSumSquare(NodeImport &node) {
  return reduceWith(node, "ReduceSum", QC_TRY(node.add({"Mul", {node.input(0), node.input(0)}})));
}

Result<NodeSpec> reduceL2(NodeImport &node) {
  return NodeSpec{"Sqrt", {QC_TRY(node.add(QC_TRY(reduceSumSquare(node))))}};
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
      {"Max", 1, extreme},
      {"Mean", 1, mean},
      {"Min", 1, extreme},
      {"Pow", 2, pow},
      {"ReduceL1", 1, reduceL1},
      {"ReduceL2", 1, reduceL2},
      {"ReduceMax", 1, reduce},
      {"ReduceMean", 1, reduce},
      {"ReduceMin", 1, reduce},
      {"ReduceProd", 1, reduce},
      {"ReduceSum", 1, reduce},
      {"ReduceSumSquare", 1, reduceSumSquare},
      {"Sum", 1, sum},
  };
}

} // namespace qc::onnx
