// A histogram between any two ends, to be drawn or exchanged with other tools.
#pragma once

#include "qc/Quantization/Histogram.h"

namespace qc {

/// Bins of one width that cover min to max. Values are taken to be spread evenly within a bin.
struct EvenBins {
  double min = 0;
  double max = 0;
  std::vector<double> counts;

  /// Without its zeros, which a Histogram keeps apart.
  static EvenBins of(const Histogram &histogram);

  /// The same values in `binCount` bins from `newMin` to `newMax`. Those outside are left out.
  EvenBins rebinned(double newMin, double newMax, size_t binCount) const;
  /// 0 if there are no values.
  double mean() const;
};

} // namespace qc
