// A float graph that also works out the gradients at its products.
#pragma once

#include "Tuning/Equalization.h"

namespace qc {

/// The names of a value and of its gradient, which is empty where none arrives.
struct Watch {
  std::string value;
  std::string gradient;
};

struct SiteWatches {
  /// By the position of the operand. The gradient is that through the readers of its codes.
  std::map<size_t, Watch> factors;
  Watch result;
  Watch attentionWeights;
};

struct StudyGraph {
  /// Has the model's inputs, and then one for each part: the gradient there.
  Graph graph;
  std::vector<SiteWatches> sites;
};

/// `parts` are the names of the values whose errors count. Sites in bodies get no watches.
Result<StudyGraph> makeStudyGraph(const Graph &graph, std::span<const Site> sites,
                                  const Equalized &equalized, std::span<const std::string> parts);

} // namespace qc
