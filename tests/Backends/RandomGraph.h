// Seeded random graphs, for comparing backends with each other.
#pragma once

#include "Testing.h"

namespace qc::test {

struct RandomGraph {
  Graph graph;
  std::vector<Tensor> inputs;
};

/// Without quantization it keeps to continuous ops, so that rounding errors stay small.
RandomGraph makeRandomGraph(uint64_t seed, bool isQuantized);

} // namespace qc::test
