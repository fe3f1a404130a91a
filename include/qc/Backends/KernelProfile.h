// Sums up the kernel times of many runs.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

struct KernelSummary {
  KernelTime typical; ///< With the median time.
  /// Other work on the machine only ever adds time, so this is the figure to tune with.
  double leastSeconds;
};

class KernelProfile {
public:
  /// Takes what Runner::runTimed() gives. All runs have inputs of the same shapes.
  void add(std::vector<KernelTime> run);
  /// In the order in which the kernels run.
  std::vector<KernelSummary> summarize() const;

private:
  std::vector<KernelTime> kernels_;
  std::vector<std::vector<double>> seconds_; // By kernel and run.
};

} // namespace qc
