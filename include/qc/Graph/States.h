// Outputs that are fed back as inputs, as streaming models and decoders need.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// The input starts as zeros, and with no elements along an axis that grows.
struct StatePair {
  std::string output;
  std::string input;
};

struct StateLink {
  size_t output; ///< A position among the graph's outputs.
  size_t input;  ///< A position among its inputs.
  /// Where the input has a free dimension and the output another size, as a cache does.
  std::vector<int> growingAxes;
};

/// An error names the pair whose tensors are missing or do not fit each other.
Result<std::vector<StateLink>> linkStates(const Graph &graph, const std::vector<StatePair> &pairs);

} // namespace qc
