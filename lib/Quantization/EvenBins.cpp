#include "qc/Quantization/EvenBins.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qc {

EvenBins EvenBins::of(const Histogram &histogram) {
  return {histogram.edge(0),
          histogram.edge(histogram.counts.size()),
          {histogram.counts.begin(), histogram.counts.end()}};
}

EvenBins EvenBins::rebinned(double newMin, double newMax, size_t binCount) const {
  if (counts.empty() || binCount == 0)
    return {newMin, newMax, {}};
  std::vector<double> before(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), before.begin() + 1);
  auto countBelow = [&](size_t edge) {
    double x = std::lerp(newMin, newMax, static_cast<double>(edge) / binCount);
    // Where min is max, the values lie at one point, which the last bin includes at its end.
    if (x > max || (x == max && (min < max || edge == binCount)))
      return before.back();
    double position = (x - min) / (max - min) * counts.size();
    if (std::isnan(position) || position <= 0)
      return 0.0;
    size_t bin = std::min(static_cast<size_t>(position), counts.size() - 1);
    return before[bin] + (position - bin) * counts[bin];
  };
  EvenBins result{newMin, newMax, std::vector<double>(binCount)};
  for (size_t i = 0; i < binCount; ++i)
    result.counts[i] = std::max(countBelow(i + 1) - countBelow(i), 0.0);
  return result;
}

double EvenBins::mean() const {
  double total = 0, sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    total += counts[i];
    sum += counts[i] * std::lerp(min, max, (i + 0.5) / counts.size());
  }
  return total > 0 ? sum / total : 0;
}

} // namespace qc
