// The graph IR: typed values, and nodes in an order in which they can run.
#pragma once

#include "qc/Graph/Op.h"

#include <deque>
#include <unordered_map>
#include <unordered_set>

namespace qc {

/// A graph input, a constant or a node's result.
struct Value {
  std::string name; ///< Unique within the graph.
  Type type;
  std::optional<Tensor> constant;
  std::optional<size_t> producer; ///< An index into Graph::nodes().
};

struct Node {
  const OpDef *op;
  std::string name; ///< May be empty.
  ValueIds operands;
  ValueIds results;
  Attributes attributes;
  Bodies bodies;

  bool is(std::string_view opName) const { return op->name == opName; }
  ValueId result() const { return results.front(); }
};

/// A node to be added. Attributes left out take their defaults.
struct NodeSpec {
  std::string op;
  ValueIds operands;
  Attributes attributes;
  std::string name;
  std::vector<std::string> resultNames;     ///< Made up where missing.
  std::optional<Quantization> quantization; ///< Of the first result.
  /// A body sees nothing of the graph around it but its inputs and the named sizes.
  Bodies bodies;
};

/// Outputs are named apart from values, so a rewrite cannot change a model's interface.
struct Output {
  std::string name;
  ValueId value;
};

/// A graph only grows, and each node is checked as it is added. Transforms build a new graph (see
/// Rewriter). References to values and nodes stay valid while the graph grows.
class Graph {
public:
  std::string name;
  /// Text that travels with the model, such as ONNX's metadata_props.
  std::map<std::string, std::string> metadata;

  Result<ValueId> addInput(const std::string &inputName, Type type);
  /// A constant's or a result's name gets a suffix if it is taken.
  ValueId addConstant(const std::string &valueName, Tensor tensor);
  /// Returns the first result. An error names the node, and leaves the graph as it was.
  Result<ValueId> addNode(NodeSpec spec);
  Status addOutput(const std::string &outputName, ValueId id);

  const ValueIds &inputs() const { return inputs_; }
  const std::vector<Output> &outputs() const { return outputs_; }
  const std::deque<Node> &nodes() const { return nodes_; }
  const std::deque<Value> &values() const { return values_; }

  const Value &value(ValueId id) const { return values_[indexOf(id)]; }
  const Type &type(ValueId id) const { return value(id).type; }
  /// Null unless the value is a constant.
  const Tensor *constant(ValueId id) const;
  /// Null for inputs and constants.
  const Node *producer(ValueId id) const;
  std::optional<ValueId> findValue(const std::string &valueName) const;

  /// The spec that would add `node` again.
  NodeSpec specOf(const Node &node) const;
  /// For messages: "Conv 'stem'", by the node's name or else its first result's.
  std::string describe(const Node &node) const;
  /// The named sizes in the inputs' shapes.
  std::set<std::string> freeDims() const;
  /// Bodies count too.
  bool hasQuantizedValues() const;

  /// Checks every node against its op, and what cannot be checked a node at a time: that there are
  /// outputs, and that each named size comes from an input or an earlier result.
  Status verify() const;

private:
  ValueId addValue(const std::string &wantedName, Value value);
  Result<Types> checkNode(NodeSpec &spec) const;
  Result<Types> inferByExpanding(const OpDef &op, const NodeSpec &spec) const;
  Status verifyWithin(std::set<std::string> knownSizes) const;

  std::deque<Value> values_;
  std::deque<Node> nodes_;
  ValueIds inputs_;
  std::vector<Output> outputs_;
  std::unordered_set<std::string> outputNames_;
  std::unordered_map<std::string, ValueId> valuesByName_;
};

/// Who reads each value of a graph.
class Uses {
public:
  explicit Uses(const Graph &graph);

  /// A node appears once for each operand through which it reads the value.
  const std::vector<const Node *> &readers(ValueId id) const { return readers_[indexOf(id)]; }
  bool isOutput(ValueId id) const { return isOutput_[indexOf(id)]; }
  /// Null unless exactly one operand of one node reads the value, and it is not an output.
  const Node *soleReader(ValueId id) const;

private:
  std::vector<std::vector<const Node *>> readers_;
  std::vector<bool> isOutput_;
};

} // namespace qc
