#include "qc/Backends/KernelProfile.h"

#include <algorithm>

namespace qc {

void KernelProfile::add(std::vector<KernelTime> run) {
  kernels_ = std::move(run);
  seconds_.resize(kernels_.size());
  for (size_t i = 0; i < kernels_.size(); ++i)
    seconds_[i].push_back(kernels_[i].seconds);
}

std::vector<KernelSummary> KernelProfile::summarize() const {
  std::vector<KernelSummary> summaries;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    std::vector<double> times = seconds_[i];
    std::ranges::sort(times);
    summaries.push_back({kernels_[i], times.front()});
    summaries.back().typical.seconds = times[(times.size() - 1) / 2];
  }
  return summaries;
}

} // namespace qc
