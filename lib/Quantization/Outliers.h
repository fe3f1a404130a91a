// Deals with the few very large activations that transformers and recurrent networks have.
#pragma once

#include "KeepFloat.h"

#include "qc/Quantization/Profile.h"

namespace qc {

struct TamedGraph {
  Graph graph;
  Profile profile;
  /// The names of the tensors whose rows differ too much in size to share a scale.
  std::set<std::string> unevenTensors;
};

/// In a graph with attention, scales the loud channels of a FullyConnected's input down and their
/// weights up. The result computes what `graph` does, and its profile covers the scaled tensors.
Result<TamedGraph> tameOutliers(const Graph &graph, const Profile &profile,
                                const NodeSet &keptNodes, bool isStream);

} // namespace qc
