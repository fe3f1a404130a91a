// Lists a model's products, which are what tuning decides about.
#pragma once

#include "KeepFloat.h"

namespace qc {

struct Site {
  /// The model or the body that holds the node.
  const Graph *graph;
  const Node *node;
  /// In one run of the model, as WorkCounter counts them.
  double multiplyAdds;
  /// It stays in float, whatever tuning finds.
  bool isFixed;

  const Value &factor(size_t position) const { return graph->value(node->operands[position]); }
  bool hasWeights() const { return !node->is("Attention") && factor(1).constant; }
  /// Whether it is a Conv or FullyConnected that may get integer weights.
  bool multipliesRows() const {
    return !isFixed && hasWeights() && !factor(0).constant &&
           (node->is("Conv") || node->is("FullyConnected"));
  }
  /// The axis of its input's channels, which is that of its result's too.
  int channelAxisOf(const Type &type) const {
    return node->is("Conv") || node->is("ConvTranspose") ? 1 : type.rank() - 1;
  }
  /// Over how many positions one value of a gate scales its input, as in a squeeze-and-excite
  /// block. 1 if there is no such gate.
  int64_t gatedPositions() const;
  /// The operands that are multiplied and are not constants.
  std::vector<size_t> computedFactors() const;
};

/// How much the rows that a model's products read differ in size.
enum class Rows {
  Alike,
  /// A transformer has a few loud tokens.
  Uneven,
  /// A signal's level swings widely, and a recurrence builds on the errors of its quiet steps.
  Swinging,
};

Rows rowsOf(const Graph &root, std::span<const Site> sites, bool hasStates);

/// In the order of the nodes, with a body's at the place of its node.
std::vector<Site> findSites(const Graph &root, const NodeSet &keptNodes);

} // namespace qc
