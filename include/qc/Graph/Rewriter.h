// Builds a changed copy of a graph in one pass over its nodes.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// Ids in a Node belong to source(); ids in a NodeSpec belong to target().
class Rewriter {
public:
  using InputRule = std::function<Result<ValueId>(Graph &target, const Value &input)>;
  /// Gives each result of the node a counterpart, through copy() or replace(). A result that no
  /// later node asks for may be left without one.
  using NodeRule = std::function<Status(Rewriter &, const Node &)>;

  /// The result keeps the source's name, metadata and output names, and has no node or constant
  /// that the outputs do not need. Without `inputRule`, inputs are copied.
  static Result<Graph> run(const Graph &source, const NodeRule &nodeRule,
                           const InputRule &inputRule = {});

  const Graph &source() const { return source_; }
  Graph &target() { return target_; }

  /// The counterpart of a source value. A constant is copied when first asked for.
  ValueId mapped(ValueId old);
  /// The node's spec with mapped operands, to be changed and passed to copy().
  NodeSpec mappedSpec(const Node &node);
  /// Adds `spec` to the target, as the counterpart of `node`.
  Status copy(const Node &node, NodeSpec spec);
  Status copy(const Node &node) { return copy(node, mappedSpec(node)); }
  void replace(ValueId old, ValueId counterpart) { counterparts_[indexOf(old)] = counterpart; }

private:
  explicit Rewriter(const Graph &source);
  Status build(const NodeRule &nodeRule, const InputRule &inputRule);

  const Graph &source_;
  Graph target_;
  std::vector<std::optional<ValueId>> counterparts_;
};

/// Fixes free dimensions, and checks every node again with the sizes known.
Result<Graph> bindDims(const Graph &graph, const DimBindings &bindings);
/// Gives free dimensions a range, so that one piece of code can serve all of it. A range of one
/// size fixes the dimension.
Result<Graph> boundDims(const Graph &graph, const DimRanges &ranges);

/// Replaces the composite ops (OpDef::expand) that `shouldExpand` picks, or all, in bodies too.
/// Results keep their names and their bits.
Result<Graph> expandComposites(const Graph &graph,
                               const std::function<bool(const Node &)> &shouldExpand = {});

/// Replaces each of the spec's bodies by `transform` of it.
Status transformBodies(NodeSpec &spec,
                       const std::function<Result<Graph>(const Graph &)> &transform);

} // namespace qc
