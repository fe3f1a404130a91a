// Builds a graph by hand.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// How a convolution or a pool slides. An empty list means ones, or zeros for `pads`.
struct Window {
  Ints strides;
  Ints pads; ///< The start of every spatial axis, then the end of every one.
  Ints dilations;
};

/// Calls nest freely, because errors wait: the first one is kept, and finish() returns it.
///
///     Builder b;
///     ValueId x = b.input("x", {Dim::symbol("batch"), 3, 32, 32});
///     b.output("y", b.relu(b.conv(x, b.constant(weights), {}, {.pads = {1, 1, 1, 1}})));
///     Result<Graph> graph = b.finish();
class Builder {
public:
  Builder() = default;
  /// Adds to `graph`, which finish() is not called for; status() tells how it went.
  explicit Builder(Graph &graph) : borrowed_(&graph) {}

  ValueId input(const std::string &name, Shape shape, ElemKind kind = ElemKind::Float32);
  ValueId input(const std::string &name, Type type);
  ValueId constant(Tensor tensor, const std::string &name = "constant");
  ValueId scalar(float value) { return constant(Tensor::scalar(value)); }
  void output(const std::string &name, ValueId value);

  /// Any op of the table, by name.
  ValueId op(std::string name, ValueIds operands, Attributes attributes = {});
  ValueId node(NodeSpec spec);
  /// These two apply to the node that is added next, so that call's operands must exist already.
  Builder &named(std::string name);
  Builder &quantized(Quantization quantization);

  ValueId conv(ValueId x, ValueId weights, std::optional<ValueId> bias = {},
               const Window &window = {}, int64_t groups = 1);
  ValueId fullyConnected(ValueId x, ValueId weights, std::optional<ValueId> bias = {});
  ValueId matMul(ValueId a, ValueId b) { return op("MatMul", {a, b}); }
  ValueId maxPool(ValueId x, Ints kernel, const Window &window = {});
  ValueId averagePool(ValueId x, Ints kernel, const Window &window = {});
  ValueId mean(ValueId x, Ints axes, bool keepDims = true);

  ValueId add(ValueId a, ValueId b) { return op("Add", {a, b}); }
  ValueId sub(ValueId a, ValueId b) { return op("Sub", {a, b}); }
  ValueId mul(ValueId a, ValueId b) { return op("Mul", {a, b}); }
  ValueId div(ValueId a, ValueId b) { return op("Div", {a, b}); }
  ValueId relu(ValueId x) { return op("Relu", {x}); }
  ValueId sigmoid(ValueId x) { return op("Sigmoid", {x}); }
  ValueId clip(ValueId x, float min, float max);
  ValueId softmax(ValueId x, int64_t axis) { return op("Softmax", {x}, {{"axis", axis}}); }

  ValueId reshape(ValueId x, Shape shape);
  ValueId transpose(ValueId x, Ints permutation);
  ValueId concat(ValueIds parts, int64_t axis);

  ValueId quantize(ValueId x, Quantization quantization);
  ValueId rescale(ValueId x, Quantization quantization);
  ValueId dequantize(ValueId x) { return op("Dequantize", {x}); }

  /// After an error, a float32 scalar.
  Type type(ValueId value) const;
  /// Null unless the value is a constant.
  const Tensor *constantOf(ValueId value) const;
  /// Result `position` of the node whose first result is `first`.
  ValueId result(ValueId first, size_t position) const;

  /// Keeps an error of the caller's own, and gives a value that stands for it.
  ValueId fail(Error error) { return keep(std::move(error)); }
  Status status() const { return firstError_ ? Status(*firstError_) : Status(); }

  /// The verified graph. The builder is empty afterwards.
  Result<Graph> finish();

private:
  ValueId keep(Result<ValueId> added);

  Graph &graph() { return borrowed_ ? *borrowed_ : own_; }
  const Graph &graph() const { return borrowed_ ? *borrowed_ : own_; }
  bool has(ValueId value) const { return indexOf(value) < graph().values().size(); }

  Graph own_;
  Graph *borrowed_ = nullptr;
  std::optional<Error> firstError_;
  std::optional<std::string> nextName_;
  std::optional<Quantization> nextQuantization_;
};

} // namespace qc
