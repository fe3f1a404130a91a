// What running the float model on its samples will cost.
#pragma once

#include "Tuning/Sites.h"
#include "qc/Data/SampleSource.h"

namespace qc {

struct RunCost {
  /// Of one run. Fetching a weight counts as several.
  double multiplyAdds = 0;
  /// Compiling takes a millisecond for each node, which a large graph of small tensors does not win
  /// back. The interpreter gives the same bits.
  bool isQuickerToInterpret = false;
};

/// For the first sample's sizes.
Result<RunCost> costOfRun(const Graph &graph, SampleSource &samples);

} // namespace qc
