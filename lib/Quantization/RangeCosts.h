// What a choice of scale and offset costs the values that a histogram counts.
#pragma once

#include "qc/Quantization/Histogram.h"

namespace qc {

/// The real values that codes stand for.
struct Levels {
  /// `parameters` has one scale and offset.
  explicit Levels(const Quantization &parameters);

  double step;
  double lowest;
  double highest;
};

/// Sums of a quantity over stretches of bins, in constant time. A bin lies where its middle does.
class BinSums {
public:
  /// `quantity(position, middle)` is that of one bin.
  template <typename Quantity>
  BinSums(const Histogram &histogram, Quantity quantity)
      : start_(histogram.edge(0)), width_(histogram.edge(1) - start_), before_(1) {
    for (size_t i = 0; i < histogram.counts.size(); ++i)
      before_.push_back(before_.back() + quantity(i, start_ + (i + 0.5) * width_));
  }

  double operator()(double from, double to) const { return below(to) - below(from); }
  double binWidth() const { return width_; }

private:
  double below(double x) const;

  double start_;
  double width_;
  std::vector<double> before_;
};

/// The squared error of rounding, plus `clippingWeight` times that of clipping.
class SquaredError {
public:
  SquaredError(const Histogram &histogram, double clippingWeight);
  double operator()(const Levels &levels) const;

private:
  double squaredDistance(double from, double to, double level) const;

  double clippingWeight_;
  BinSums counts_, values_, squares_;
};

/// The Kullback-Leibler divergence, times the number of values, of the clipped histogram from the
/// one that codes can tell: each code's count spread evenly over the bins that have any. Zeros take
/// no part, since every range keeps them exactly.
class RelativeEntropy {
public:
  explicit RelativeEntropy(const Histogram &histogram);
  double operator()(const Levels &levels) const;

private:
  double ofClipping(double clipped, double endLevel, double step) const;

  BinSums counts_, occupied_, smooth_, smoothEntropy_;
};

} // namespace qc
