// Gives each channel of a product's input a range of its own, by moving factors into the weights.
#pragma once

#include "Tuning/ChannelFactors.h"
#include "Tuning/Sites.h"

namespace qc {

struct ScaledTensor : ChannelFactors {
  /// In the equalized graph.
  std::string name;
  int axis;
  /// Whether the original's other readers get it back from this tensor, and so from its codes.
  bool isRestored = false;
};

struct Equalized {
  /// Computes what the original does, and has the same products in the same order.
  Graph graph;
  /// By the name of the original tensor. Of the products, those that multipliesRows() read these.
  std::map<std::string, ScaledTensor> tensors;
  /// What other renamed values cover, by their new names.
  std::map<std::string, RealRange> ranges;
  /// For the original products into whose results factors were folded.
  std::unordered_map<const Node *, Floats> resultFactors;
};

struct EqualizationRules {
  Schema schema;
  /// Whether factors that no weights can take may become a Mul.
  bool allowsFreeMuls;
  /// A shift would make a quiet row a loud one.
  bool allowsShifts;
  /// These are left as they are.
  const NodeSet &keptNodes;
  /// For a site's input.
  std::function<ChannelEvidence(size_t site)> evidenceOf;
};

/// A value whose channels were rescaled is renamed NAME_scaled. Bodies are left as they are.
Result<Equalized> equalize(const Graph &graph, std::span<const Site> sites, const Profile &profile,
                           const EqualizationRules &rules);

} // namespace qc
