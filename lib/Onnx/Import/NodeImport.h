// What the rule for one ONNX op sees of its node, and the table of those rules.
#pragma once

#include "Import/ImportState.h"

namespace qc::onnx {

/// Notes which attributes a rule has read, so that any other is refused and not ignored.
class AttributeReader {
public:
  explicit AttributeReader(const Operation &operation) : all_(operation.attributes) {}

  /// One of the wrong type reads as missing, and is reported by typeError().
  template <typename T>
  std::optional<T> find(const std::string &name) {
    const AttributeValue *value = lookUp(name, AttributeValue(std::in_place_type<T>).index());
    return value ? std::optional(std::get<T>(*value)) : std::nullopt;
  }
  template <typename T>
  Result<T> require(const std::string &name) {
    if (std::optional<T> value = find<T>(name))
      return *value;
    return invalidInput("attribute ", quote(name), " is missing");
  }
  int64_t integer(const std::string &name, int64_t fallback) {
    return find<int64_t>(name).value_or(fallback);
  }
  /// The first choice is the default, and any value but these is refused.
  Result<std::string> choice(const std::string &name, const std::vector<std::string> &choices);
  /// Those that the node shares with the op table's op of that name.
  Attributes attributesOf(const std::string &op);
  /// For attributes that cannot change the result.
  void ignore(const std::vector<std::string> &names) { read_.insert(names.begin(), names.end()); }

  const Status &typeError() const { return typeError_; }
  std::optional<std::string> unreadAttribute() const;

private:
  const AttributeValue *lookUp(const std::string &name, size_t typeIndex);

  const AttributeValues &all_;
  std::set<std::string> read_;
  Status typeError_;
};

class NodeImport : public AttributeReader {
public:
  using Inputs = std::vector<std::optional<ValueId>>;

  NodeImport(ImportState &state, const Operation &operation, Inputs inputs);

  const Operation &operation() const { return operation_; }
  const std::string &op() const { return operation_.op; }
  int64_t opset() const { return state_.opset; }
  const Graph &graph() const { return state_.graph; }
  ImportState &state() { return state_; }
  /// What made-up names start with.
  std::string stem() const;

  bool has(size_t position) const { return position < inputs_.size() && inputs_[position]; }
  /// For an input that is present. As with attributes, one that is never read is refused.
  ValueId input(size_t position);
  void ignoreInput(size_t position);
  /// All of them, less optional ones that are left out at the end.
  Result<ValueIds> inputs();
  const Type &type(size_t position) { return graph().type(input(position)); }
  const Shape &shape(size_t position) { return type(position).shape(); }

  /// These fail unless the input's value follows from constants, or for the last two, from
  /// constants and free dimensions.
  Result<Tensor> constant(size_t position);
  Result<Ints> integers(size_t position);
  Result<Numbers> numbers(size_t position);
  Result<Shape> sizes(size_t position);
  /// For an input whose value helps but is not needed: it never rests on an assumption.
  std::optional<Tensor> known(size_t position);
  /// A list that was an attribute until opset `since` made it an input. Empty if it is left out.
  Result<Ints> list(const std::string &attribute, int since, size_t position);

  ValueId addConstant(Tensor tensor);
  /// Adds a node on the way to an output.
  Result<ValueId> add(NodeSpec spec);
  /// Adds the node for the next output. A rule's own result is the last output.
  Status give(NodeSpec spec);
  /// Gives values that exist already as the outputs, and returns the rule's result. Those past the
  /// node's last output are dropped.
  Result<NodeSpec> giveAll(ValueIds values);
  const ValueIds &outputs() const { return outputs_; }

  Status checkEverythingIsRead() const;

private:
  Result<ValueId> present(size_t position);
  Error notKnown(size_t position, const Error &why) const;
  std::string freshName(std::string_view suffix);

  ImportState &state_;
  const Operation &operation_;
  Inputs inputs_;
  std::vector<bool> isRead_;
  ValueIds outputs_;
};

/// Counts negative axes from the end.
Result<int64_t> resolveAxis(int64_t axis, int64_t rank);
/// Also refuses an axis that is named twice.
Result<Ints> resolveAxes(Ints axes, int64_t rank);
/// first, first + 1, ..., end - 1
Ints axisRange(int64_t first, int64_t end);

NodeSpec castSpec(ValueId x, ElemKind kind);
NodeSpec reshapeSpec(ValueId x, Shape shape);

/// One ONNX op. `translate` returns the node that computes its output.
struct ImportRule {
  std::string_view op;
  int requiredInputs;
  Result<NodeSpec> (*translate)(NodeImport &);
  /// Whether it takes quantized values as they are. Other rules get them as plain integers.
  bool readsQuantized = false;
};
using ImportRules = std::vector<ImportRule>;

/// For the ops that opsetOfSameOp() knows.
Result<NodeSpec> importSameOp(NodeImport &node);
/// Those of a Conv or ConvInteger node, as the op table has them.
Result<Attributes> convolutionAttributes(NodeImport &node);

ImportRules einsumRules();
ImportRules elementwiseRules();
ImportRules indexingRules();
ImportRules integerRules();
ImportRules layerRules();
ImportRules quantizationRules();
ImportRules recurrentRules();
ImportRules reductionRules();
ImportRules resizeRules();
ImportRules samplingRules();
ImportRules shapeRules();
ImportRules transformerRules();

} // namespace qc::onnx
