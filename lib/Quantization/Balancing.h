// Evens out the channels that a depthwise convolution reads.
#pragma once

#include "KeepFloat.h"

#include "qc/Quantization/Quantizer.h"

namespace qc {

struct BalancedGraph {
  Graph graph;
  /// What each channel of a tensor was multiplied by, by the tensor's name.
  std::map<std::string, Floats> factors;
};

/// One scale for a whole tensor leaves a faint channel few codes, and a depthwise convolution may
/// then amplify it. This scales such channels up and their weights down, which costs the weights
/// nothing because each channel has its own scale.
///
/// The result computes what `graph` does, and `profile` calibrates it: a scaled tensor keeps its
/// name, and its channels stay within its calibrated range. `keptNodes` are left as they are.
Result<BalancedGraph> balanceChannels(const Graph &graph, const Profile &profile,
                                      const QuantizeOptions &options, const NodeSet &keptNodes);

} // namespace qc
