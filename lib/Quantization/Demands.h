// What the options, the target and the recipe ask of each node of one graph or body.
#pragma once

#include "KeepFloat.h"
#include "Recipe.h"
#include "TargetRules.h"

#include "qc/Backends/Backend.h"

namespace qc {

/// What holds for a graph and all its bodies.
struct QuantizeJob {
  const QuantizeOptions &options;
  TargetRules rules;
  std::shared_ptr<const Backend> backend;
  Recipe &recipe;
  NodeSet keptNodes;
};

/// Any node that is not named here reads codes where they exist anyway and can do no harm.
struct Demands {
  /// The kind of codes that nothing else decides.
  ElemKind storage = ElemKind::Int8;
  /// Nodes that ask for unrounded values.
  NodeSet floatNodes;
  /// Why each of them does that the user should hear of.
  std::unordered_map<const Node *, std::string> floatReasons;
  /// The products that read codes of this kind. Their weights and bias are not placed.
  std::unordered_map<const Node *, ElemKind> integerProducts;
  /// The products that find codes of this kind at run time.
  std::unordered_map<const Node *, ElemKind> rowScalingProducts;
  /// Gathers whose table is stored in fused rows.
  NodeSet tableReaders;
  /// Other nodes that must read codes.
  NodeSet codeReaders;
  /// Nodes whose result is rounded for all of its readers.
  NodeSet codeGivers;
  /// Nodes that read and give codes if all that follows from their result can take that.
  NodeSet codeSeekers;
  /// The outputs that may be rounded.
  std::set<ValueId> caches;
};

/// `stateOutputs` are fed back. `isReached` is false for a body that no sample ran.
Demands findDemands(const Graph &graph, const QuantizeJob &job,
                    const std::set<ValueId> &stateOutputs, bool isReached);

/// Whether the op's result moves about as little as its operands do.
bool forgivesRounding(const Node &node);

/// Whether the operand is a float32 value that a node among Demands::codeReaders reads as codes.
bool isRoundedOperand(const Graph &graph, const Node &node, size_t position);

} // namespace qc
