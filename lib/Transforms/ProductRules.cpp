// Rules that fold a product's neighbours into it.
#include "Rules.h"

#include <cmath>

namespace qc {
namespace {

/// A convolution or fully connected node with constant float32 weights and bias.
struct FloatProduct {
  const Node *node;
  const Tensor *weights;
  const Tensor *bias; ///< May be null.
  int resultRank;
  int channelAxis; ///< Of the result.
  int64_t channels;
};

/// What is done to one channel: x * factor + shift.
struct Affine {
  double factor = 1;
  double shift = 0;
};

std::optional<FloatProduct> floatProductOf(const RuleContext &context, ValueId value) {
  const Node *node = context.absorbable(value);
  if (!node || !(node->is("Conv") || node->is("ConvTranspose") || node->is("FullyConnected")))
    return {};
  const Tensor *weights = context.floats(node->operands[1]);
  bool hasBias = node->operands.size() > 2;
  const Tensor *bias = hasBias ? context.floats(node->operands[2]) : nullptr;
  if (!weights || weights->size() == 0 || (hasBias && !bias))
    return {};
  const Type &type = context.graph().type(value);
  int axis = node->is("FullyConnected") ? type.rank() - 1 : 1;
  return FloatProduct{node, weights, bias, type.rank(), axis, type.dim(axis).value()};
}

Tensor scaledWeights(const FloatProduct &into, std::span<const Affine> channels) {
  // A transposed convolution's weights are [C, K / group, ...], and the others' are [K, ...].
  bool isTransposed = into.node->is("ConvTranspose");
  int64_t groups = isTransposed ? into.node->attributes.integer("group") : 1;
  int64_t perGroup = into.channels / groups;
  int64_t run = denseStrides(into.weights->extents())[isTransposed ? 1 : 0];
  int64_t runs = into.weights->size() / run;
  Tensor scaled = *into.weights;
  std::span<float> values = scaled.mutableValues<float>();
  for (int64_t i = 0; i < runs; ++i) {
    double factor = channels[i / (runs / groups) * perGroup + i % perGroup].factor;
    for (float &weight : values.subspan(i * run, run))
      weight = static_cast<float>(weight * factor);
  }
  return scaled;
}

Replacement foldAffine(RuleContext &context, const FloatProduct &into,
                       std::span<const Affine> channels) {
  Tensor bias(Type(ElemKind::Float32, {into.channels}));
  std::span<float> shifts = bias.mutableValues<float>();
  for (int64_t c = 0; c < into.channels; ++c) {
    float old = into.bias ? into.bias->values<float>()[c] : 0;
    shifts[c] = static_cast<float>(old * channels[c].factor + channels[c].shift);
  }
  std::optional<Tensor> weights;
  if (std::ranges::any_of(channels, [](Affine channel) { return channel.factor != 1; }))
    weights = scaledWeights(into, channels);
  // An infinity would turn zeros into NaN, and keep the product from being quantized.
  if (!isFinite(bias) || (weights && !isFinite(*weights)))
    return noMatch;
  NodeSpec spec = context.graph().specOf(*into.node);
  spec.operands.resize(2);
  if (weights)
    spec.operands[1] = context.addConstant("weights", *weights);
  if (std::ranges::any_of(shifts, [](float shift) { return shift != 0; }))
    spec.operands.push_back(context.addConstant("bias", bias));
  return std::optional(spec);
}

/// Whether `constant` broadcasts over the product's result and varies along its channels at most.
bool isPerChannel(const Tensor &constant, const FloatProduct &into) {
  int missingAxes = into.resultRank - constant.type().rank();
  if (missingAxes < 0 || constant.size() == 1)
    return missingAxes >= 0;
  int axis = into.channelAxis - missingAxes;
  return axis >= 0 && constant.size() == into.channels && constant.extents()[axis] == into.channels;
}

/// The operation `op` with `constant` as its second operand, or else as its first.
std::optional<Affine> affineOf(const std::string &op, double constant, bool isSecond) {
  if (op == "Add")
    return Affine{1, constant};
  if (op == "Sub")
    return isSecond ? Affine{1, -constant} : Affine{-1, constant};
  if (op == "Mul")
    return Affine{constant, 0};
  return op == "Div" && isSecond ? std::optional(Affine{1 / constant, 0}) : std::nullopt;
}

/// The matrix in a stack of one.
std::optional<Tensor> onlyMatrixOf(const Tensor &stack) {
  const Type &type = stack.type();
  if (type.rank() != 3 || type.dim(0) != 1 || (type.isQuantized() && type.quantization().axis == 0))
    return {};
  Shape shape = {type.dim(1), type.dim(2)};
  if (!type.isQuantized())
    return stack.withType(type.withShape(shape));
  Quantization grid = type.quantization();
  if (grid.axis)
    --*grid.axis;
  return stack.withType(Type(grid, shape));
}

} // namespace

Replacement matMulAsFullyConnected(RuleContext &context, const NodeSpec &node) {
  if (node.op != "MatMul")
    return noMatch;
  const Tensor *matrix = context.graph().constant(node.operands[1]);
  if (!matrix || matrix->type().real().kind() != ElemKind::Float32)
    return noMatch;
  ValueId columns = node.operands[1];
  if (std::optional<Tensor> only = onlyMatrixOf(*matrix);
      only && context.graph().type(node.operands[0]).rank() > 2)
    columns = context.addConstant("columns", *only);
  if (context.graph().type(columns).rank() != 2)
    return noMatch;
  ValueId weights = QC_TRY(context.transposed(columns));
  return std::optional(NodeSpec{"FullyConnected", {node.operands[0], weights}});
}

Replacement joinQuantizedBias(RuleContext &context, const NodeSpec &node) {
  if (node.op != "Add")
    return noMatch;
  const Graph &graph = context.graph();
  for (auto [sum, bias] : bothOrders(node.operands)) {
    const Node *product = context.absorbable(sum, "FullyConnected");
    if (!product || product->operands.size() != 2)
      continue;
    const Type &weights = graph.type(product->operands[1]);
    if (weights.isQuantized() && graph.constant(bias) &&
        graph.type(bias).shape() == Shape{weights.dim(0)}) {
      NodeSpec spec = graph.specOf(*product);
      spec.operands.push_back(bias);
      return std::optional(spec);
    }
  }
  return noMatch;
}

Replacement foldBatchNormalization(RuleContext &context, const NodeSpec &node) {
  if (node.op != "BatchNormalization")
    return noMatch;
  std::optional<FloatProduct> into = floatProductOf(context, node.operands[0]);
  auto isKnown = [&](ValueId id) { return context.floats(id) != nullptr; };
  if (!into || into->channelAxis != 1 ||
      !std::ranges::all_of(std::span(node.operands).subspan(1), isKnown))
    return noMatch;
  std::vector<Affine> channels(into->channels);
  for (int64_t c = 0; c < into->channels; ++c) {
    auto at = [&](int i) -> double { return context.floats(node.operands[i])->values<float>()[c]; };
    double factor = at(1) / std::sqrt(at(4) + node.attributes.real("epsilon"));
    channels[c] = {factor, at(2) - at(3) * factor};
  }
  return foldAffine(context, *into, channels);
}

Replacement foldChannelArithmetic(RuleContext &context, const NodeSpec &node) {
  if (!affineOf(node.op, 1, true))
    return noMatch;
  for (auto [value, other] : bothOrders(node.operands)) {
    std::optional<FloatProduct> into = floatProductOf(context, value);
    const Tensor *constant = context.floats(other);
    bool isSecond = other == node.operands[1];
    if (!into || !constant || !isPerChannel(*constant, *into) || !affineOf(node.op, 1, isSecond))
      continue;
    std::vector<Affine> channels(into->channels);
    for (int64_t c = 0; c < into->channels; ++c)
      channels[c] = *affineOf(node.op, constant->values<float>()[c % constant->size()], isSecond);
    return foldAffine(context, *into, channels);
  }
  return noMatch;
}

Replacement foldZeroPad(RuleContext &context, const NodeSpec &node) {
  if (node.op != "Conv" || node.attributes.text("auto_pad") != "NOTSET")
    return noMatch;
  const Graph &graph = context.graph();
  const Node *pad = graph.producer(node.operands[0]);
  if (!pad || !pad->is("Pad") || pad->attributes.text("mode") != "constant" ||
      pad->attributes.real("value") != 0)
    return noMatch;
  const Type &padded = graph.type(pad->result());
  if (graph.type(pad->operands[0]).withShape(padded.shape()) != padded)
    return noMatch;

  const Ints &borders = pad->attributes.integers("pads");
  Ints pads = node.attributes.integers("pads");
  pads.resize(borders.size() - 4);
  for (size_t i = 0, next = 0; i < borders.size(); ++i) {
    bool isSpatial = i % padded.rank() >= 2;
    if (isSpatial ? borders[i] < 0 : borders[i] != 0)
      return noMatch;
    if (isSpatial)
      pads[next++] += borders[i];
  }
  NodeSpec spec = node;
  spec.operands[0] = pad->operands[0];
  spec.attributes["pads"] = pads;
  return std::optional(spec);
}

} // namespace qc
