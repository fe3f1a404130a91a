#include "qc/Graph/Builder.h"

namespace qc {
namespace {

Attributes windowAttributes(const Window &window, const std::string &extraName, Attribute extra) {
  return {{"strides", window.strides},
          {"pads", window.pads},
          {"dilations", window.dilations},
          {extraName, std::move(extra)}};
}

ValueIds productOperands(ValueId x, ValueId weights, std::optional<ValueId> bias) {
  return bias ? ValueIds{x, weights, *bias} : ValueIds{x, weights};
}

} // namespace

ValueId Builder::keep(Result<ValueId> added) {
  if (!added && !firstError_)
    firstError_ = added.error();
  return added ? *added : ValueId{-1};
}

ValueId Builder::input(const std::string &name, Shape shape, ElemKind kind) {
  return input(name, Type(kind, std::move(shape)));
}

ValueId Builder::input(const std::string &name, Type type) {
  return keep(graph().addInput(name, std::move(type)));
}

ValueId Builder::constant(Tensor tensor, const std::string &name) {
  return graph().addConstant(name, std::move(tensor));
}

void Builder::output(const std::string &name, ValueId value) {
  if (Status added = graph().addOutput(name, value); !added)
    fail(added.error());
}

ValueId Builder::op(std::string name, ValueIds operands, Attributes attributes) {
  return node({std::move(name), std::move(operands), std::move(attributes)});
}

ValueId Builder::node(NodeSpec spec) {
  if (nextName_)
    spec.resultNames = {*std::exchange(nextName_, {})};
  if (nextQuantization_)
    spec.quantization = std::exchange(nextQuantization_, {});
  return keep(graph().addNode(std::move(spec)));
}

Builder &Builder::named(std::string name) {
  nextName_ = std::move(name);
  return *this;
}

Builder &Builder::quantized(Quantization quantization) {
  nextQuantization_ = std::move(quantization);
  return *this;
}

ValueId Builder::conv(ValueId x, ValueId weights, std::optional<ValueId> bias, const Window &window,
                      int64_t groups) {
  return op("Conv", productOperands(x, weights, bias), windowAttributes(window, "group", groups));
}

ValueId Builder::fullyConnected(ValueId x, ValueId weights, std::optional<ValueId> bias) {
  return op("FullyConnected", productOperands(x, weights, bias));
}

ValueId Builder::maxPool(ValueId x, Ints kernel, const Window &window) {
  return op("MaxPool", {x}, windowAttributes(window, "kernel_shape", std::move(kernel)));
}

ValueId Builder::averagePool(ValueId x, Ints kernel, const Window &window) {
  return op("AveragePool", {x}, windowAttributes(window, "kernel_shape", std::move(kernel)));
}

ValueId Builder::mean(ValueId x, Ints axes, bool keepDims) {
  return op("ReduceMean", {x}, {{"axes", std::move(axes)}, {"keepdims", int64_t{keepDims}}});
}

ValueId Builder::clip(ValueId x, float min, float max) {
  return op("Clip", {x}, {{"min", min}, {"max", max}});
}

ValueId Builder::reshape(ValueId x, Shape shape) {
  return op("Reshape", {x}, {{"shape", std::move(shape)}});
}

ValueId Builder::transpose(ValueId x, Ints permutation) {
  return op("Transpose", {x}, {{"perm", std::move(permutation)}});
}

ValueId Builder::concat(ValueIds parts, int64_t axis) {
  return op("Concat", std::move(parts), {{"axis", axis}});
}

ValueId Builder::quantize(ValueId x, Quantization quantization) {
  return quantized(std::move(quantization)).op("Quantize", {x});
}

ValueId Builder::rescale(ValueId x, Quantization quantization) {
  return quantized(std::move(quantization)).op("Rescale", {x});
}

Type Builder::type(ValueId value) const { return has(value) ? graph().type(value) : Type(); }

const Tensor *Builder::constantOf(ValueId value) const {
  return has(value) ? graph().constant(value) : nullptr;
}

ValueId Builder::result(ValueId first, size_t position) const {
  const Node *node = has(first) ? graph().producer(first) : nullptr;
  return node && position < node->results.size() ? node->results[position] : ValueId{-1};
}

Result<Graph> Builder::finish() {
  Builder finished = std::exchange(*this, {});
  if (finished.firstError_)
    return *finished.firstError_;
  QC_TRY(finished.own_.verify());
  return std::move(finished.own_);
}

} // namespace qc
