// Small rewrites, each of which replaces a node and some of the nodes before it by one node.
#pragma once

#include "Passes.h"

#include <array>

namespace qc {

/// What a rule sees: the graph as rewritten up to the node in hand.
class RuleContext {
public:
  const Graph &graph() const { return rewriter_->target(); }

  /// The producer of `value`, if the value is neither rounded to codes nor read anywhere else.
  const Node *absorbable(ValueId value) const;
  const Node *absorbable(ValueId value, std::string_view op) const;
  /// The producer of `value` if it is this op, whoever else reads the value.
  const Node *producer(ValueId value, std::string_view op) const;
  /// Being an output counts as being read.
  size_t readerCount(ValueId value) const;
  /// Null unless the value is a float32 constant.
  const Tensor *floats(ValueId value) const;
  /// The element of a float32 constant that has just one.
  std::optional<float> scalar(ValueId value) const;

  /// The constant is named after the node's result and `role`.
  ValueId addConstant(std::string_view role, Tensor tensor);
  /// Adds a node for the replacement to read, named in the same way.
  Result<ValueId> add(std::string_view role, NodeSpec spec);
  /// The transpose of a constant matrix, made once for all its readers.
  Result<ValueId> transposed(ValueId matrix);

private:
  friend Result<Graph> applyRules(const Graph &graph, bool joinsLayers, bool &changed);
  Status rewrite(Rewriter &rewriter, const Node &node, const Uses &uses, bool &changed);

  Rewriter *rewriter_ = nullptr;
  std::string resultName_;
  bool joinsLayers_ = false;
  std::vector<size_t> readerCounts_;
  std::map<ValueId, ValueId> transposes_;
};

/// Nothing if the rule does not apply. A replacement takes over the node's result, with its name
/// and quantization, and the node's name unless it has its own.
using Replacement = Result<std::optional<NodeSpec>>;
using Rule = Replacement (*)(RuleContext &, const NodeSpec &);
inline const std::optional<NodeSpec> noMatch;

Replacement matMulAsFullyConnected(RuleContext &context, const NodeSpec &node);
Replacement joinQuantizedBias(RuleContext &context, const NodeSpec &node);
Replacement foldBatchNormalization(RuleContext &context, const NodeSpec &node);
Replacement foldChannelArithmetic(RuleContext &context, const NodeSpec &node);
Replacement foldZeroPad(RuleContext &context, const NodeSpec &node);

Replacement joinSwish(RuleContext &context, const NodeSpec &node);
Replacement joinHardSigmoid(RuleContext &context, const NodeSpec &node);
Replacement joinGatedHardSigmoid(RuleContext &context, const NodeSpec &node);
Replacement joinGatedRelu6(RuleContext &context, const NodeSpec &node);

// These see no quantized values.
Replacement joinReshapes(RuleContext &context, const NodeSpec &node);
Replacement sliceSizes(RuleContext &context, const NodeSpec &node);
Replacement joinGelu(RuleContext &context, const NodeSpec &node);
Replacement joinNormalization(RuleContext &context, const NodeSpec &node);
Replacement joinNormalizationParameter(RuleContext &context, const NodeSpec &node);
Replacement joinAttention(RuleContext &context, const NodeSpec &node);

/// The two operands of a commutative node, both ways round.
inline std::array<std::pair<ValueId, ValueId>, 2> bothOrders(const ValueIds &operands) {
  return {{{operands[0], operands[1]}, {operands[1], operands[0]}}};
}

} // namespace qc
