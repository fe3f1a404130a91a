// Spells one ONNX op as many nodes.
#pragma once

#include "Import/NodeImport.h"
#include "qc/Graph/Builder.h"

namespace qc::onnx {

/// Calls nest freely, as a Builder's do, and results get names that no tensor of the model has.
class Spelling {
public:
  explicit Spelling(NodeImport &node) : Spelling(node, node.state().graph) {}
  /// Adds to a body that the node's spelling needs.
  Spelling(NodeImport &node, Graph &graph) : node_(node), builder_(graph) {}

  ValueId operator()(std::string op, ValueIds operands, Attributes attributes = {});
  ValueId add(NodeSpec spec);
  ValueId input(const std::string &role, Type type);
  ValueId constant(Tensor tensor);
  ValueId scalar(float value) { return constant(Tensor::scalar(value)); }
  /// An int64 scalar.
  ValueId size(const Dim &value);
  /// 0, 1, ..., count - 1
  ValueId positions(const Dim &count);

  ValueId cast(ValueId x, ElemKind kind);
  ValueId reshape(ValueId x, Shape shape) { return add(reshapeSpec(x, std::move(shape))); }
  ValueId transpose(ValueId x, Ints order);
  ValueId expand(ValueId x, Shape shape);
  ValueId concat(ValueIds parts, int64_t axis);
  ValueId slice(ValueId x, size_t axis, const Dim &start, const Dim &count, int64_t step = 1);

  Type type(ValueId x) const { return builder_.type(x); }
  Shape shape(ValueId x) const { return type(x).shape(); }
  ValueId result(ValueId first, size_t position) const { return builder_.result(first, position); }

  /// Keeps an error for later, like those of the nodes.
  ValueId keep(Result<ValueId> value) { return value ? *value : builder_.fail(value.error()); }
  Status status() const { return builder_.status(); }
  /// The first error, or else the result of a rule whose outputs these are.
  Result<NodeSpec> finish(ValueIds outputs);

private:
  std::string freshName(std::string_view role);

  NodeImport &node_;
  Builder builder_;
};

} // namespace qc::onnx
