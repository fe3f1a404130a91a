#include "RangeCosts.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace qc {
namespace {

/// The natural logarithm of a positive number. The C library's differs between hosts in its last
/// bit, which could change a range.
double portableLog(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  double ratio = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (int odd = 25; odd > 0; odd -= 2)
    series = series * ratio * ratio + 1.0 / odd;
  return 2 * ratio * series + exponent * std::numbers::ln2;
}

BinSums momentsOf(const Histogram &histogram, int power) {
  return {histogram, [&](size_t i, double middle) {
            return histogram.counts[i] * (power > 0 ? middle : 1) * (power > 1 ? middle : 1);
          }};
}

/// A bin's count without the spike that one often repeated value makes, such as a blank background
/// does. One code serves that value at any step, so it is no reason for a finer one.
double smoothCount(const Histogram &histogram, size_t i) {
  const std::vector<uint64_t> &counts = histogram.counts;
  uint64_t before = i > 0 ? counts[i - 1] : 0;
  uint64_t after = i + 1 < counts.size() ? counts[i + 1] : 0;
  return std::min(counts[i], std::max({before, after, uint64_t{1}}));
}

} // namespace

Levels::Levels(const Quantization &parameters)
    : step(parameters.scales[0]), lowest(step * (parameters.lowestCode() - parameters.offsets[0])),
      highest(step * (parameters.highestCode() - parameters.offsets[0])) {}

double BinSums::below(double x) const {
  return before_[static_cast<size_t>(
      std::clamp<double>((x - start_) / width_ + 0.5, 0, before_.size() - 1))];
}

SquaredError::SquaredError(const Histogram &histogram, double clippingWeight)
    : clippingWeight_(clippingWeight), counts_(momentsOf(histogram, 0)),
      values_(momentsOf(histogram, 1)), squares_(momentsOf(histogram, 2)) {}

/// The squared error of replacing each value between `from` and `to` by `level`.
double SquaredError::squaredDistance(double from, double to, double level) const {
  return squares_(from, to) - 2 * level * values_(from, to) + level * level * counts_(from, to);
}

double SquaredError::operator()(const Levels &levels) const {
  auto [step, lowest, highest] = levels;
  double clipping = squaredDistance(-HUGE_VAL, lowest - step / 2, lowest) +
                    squaredDistance(highest + step / 2, HUGE_VAL, highest);
  // Values crowd around zero, so errors are spread evenly over every step but that one.
  double rounded = counts_(lowest - step / 2, -step / 2) + counts_(step / 2, highest + step / 2);
  return clippingWeight_ * clipping + rounded * step * step / 12 +
         squaredDistance(-step / 2, step / 2, 0);
}

RelativeEntropy::RelativeEntropy(const Histogram &histogram)
    : counts_(momentsOf(histogram, 0)),
      occupied_(histogram, [&](size_t i, double) { return histogram.counts[i] > 0; }),
      smooth_(histogram, [&](size_t i, double) { return smoothCount(histogram, i); }),
      smoothEntropy_(histogram, [&](size_t i, double) {
        double count = smoothCount(histogram, i);
        return count > 0 ? count * portableLog(count) : 0;
      }) {}

/// Clipped values pile up in the last bin, where the codes expect only what was there before.
double RelativeEntropy::ofClipping(double clipped, double endLevel, double step) const {
  double reach = std::max(step, counts_.binWidth()) / 2;
  double expected = std::max(counts_(endLevel - reach, endLevel + reach), 0.5) /
                    std::max(occupied_(endLevel - reach, endLevel + reach), 1.0);
  return clipped > 0 ? (expected + clipped) * portableLog(1 + clipped / expected) - clipped : 0;
}

double RelativeEntropy::operator()(const Levels &levels) const {
  auto [step, lowest, highest] = levels;
  double loss = ofClipping(counts_(-HUGE_VAL, lowest - step / 2), lowest, step) +
                ofClipping(counts_(highest + step / 2, HUGE_VAL), highest, step);
  // Codes that are no wider than bins lose nothing that the histogram knows.
  if (step <= counts_.binWidth())
    return loss;
  for (int64_t code = 0; lowest + code * step < highest + step / 2; ++code) {
    double from = lowest + (code - 0.5) * step;
    double to = lowest + (code + 0.5) * step;
    if (double bins = occupied_(from, to); bins > 1)
      loss += smoothEntropy_(from, to) - smooth_(from, to) * portableLog(smooth_(from, to) / bins);
  }
  return loss;
}

} // namespace qc
