// Runs one kernel for as long as the named sizes stay the same. Setting that up costs more than a
// small kernel's work.
#pragma once

#include "Sums.h"

namespace qc {

class KernelRunner {
public:
  /// The arguments outlive this. The kernel is no Control.
  KernelRunner(const Program &program, const Memory &memory, const Kernel &kernel);

  void run();

private:
  /// Leaves the result at each of the first `count` points in its accumulator lanes.
  void reduce(const Reduction &reduction, int64_t count);

  const Kernel &kernel_;
  Extents extents_;
  Extents reducedExtents_;
  int64_t atOnce_;
  Evaluator points_;
  std::optional<Evaluator> terms_;
  ContractionSums sums_;
};

} // namespace qc
