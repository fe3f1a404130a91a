// Picks a clipping range from a histogram.
#include "qc/Quantization/Calibration.h"

#include "qc/Support/StandardFloats.h"

#include <cmath>

namespace qc {
namespace {

/// Sums over stretches of a histogram in constant time. A value counts as the middle of its bin.
class Moments {
public:
  explicit Moments(const Histogram &histogram)
      : start_(histogram.edge(0)), width_(histogram.edge(1) - start_), before_(1) {
    for (size_t i = 0; i < histogram.counts.size(); ++i) {
      auto count = static_cast<double>(histogram.counts[i]);
      double middle = histogram.edge(i) + width_ / 2;
      Sums sums = before_.back();
      before_.push_back({sums.count + count, sums.values + count * middle,
                         sums.squares + count * middle * middle});
    }
  }

  double count(double from, double to) const { return below(to).count - below(from).count; }

  /// The squared error of replacing each value between `from` and `to` by `level`.
  double squaredDistance(double from, double to, double level) const {
    const Sums &a = below(from);
    const Sums &b = below(to);
    return b.squares - a.squares - 2 * level * (b.values - a.values) +
           level * level * (b.count - a.count);
  }

private:
  struct Sums {
    double count = 0, values = 0, squares = 0;
  };

  const Sums &below(double x) const {
    double position = std::clamp<double>(std::round((x - start_) / width_), 0, before_.size() - 1);
    return before_[static_cast<size_t>(position)];
  }

  double start_;
  double width_;
  std::vector<Sums> before_;
};

double squaredError(const Moments &moments, RealRange range, Schema schema, double clippingWeight) {
  Quantization parameters = chooseParameters(range, schema);
  double step = parameters.scales[0];
  double lowest = step * (lowestOf(parameters.storage) - parameters.offsets[0]);
  double highest = step * (highestOf(parameters.storage) - parameters.offsets[0]);
  double clipping = moments.squaredDistance(-HUGE_VAL, lowest - step / 2, lowest) +
                    moments.squaredDistance(highest + step / 2, HUGE_VAL, highest);
  // Values crowd around zero, so errors are spread evenly over every step but that one.
  double rounded =
      moments.count(lowest - step / 2, -step / 2) + moments.count(step / 2, highest + step / 2);
  return clippingWeight * clipping + rounded * step * step / 12 +
         moments.squaredDistance(-step / 2, step / 2, 0);
}

/// Tries fractions of the two ends in turn, and of both at once for the symmetric schemas' sake.
RealRange leastSquaredError(const TensorProfile &tensor, Schema schema, double clippingWeight) {
  constexpr float shrink = 0.96F;
  constexpr int tries = 96;
  Moments moments(tensor.histogram);
  RealRange whole{std::min(tensor.range.min, 0.0F), std::max(tensor.range.max, 0.0F)};
  RealRange best = whole;
  double least = squaredError(moments, best, schema, clippingWeight);
  auto search = [&](auto rangeAt) {
    float fraction = 1;
    for (int i = 0; i < tries; ++i, fraction *= shrink) {
      RealRange range = rangeAt(fraction);
      double error = squaredError(moments, range, schema, clippingWeight);
      if (error < least) {
        least = error;
        best = range;
      }
    }
  };
  search([&](float fraction) {
    float reach = fraction * std::max(-whole.min, whole.max);
    return RealRange{std::max(whole.min, -reach), std::min(whole.max, reach)};
  });
  if (schema == Schema::Asymmetric && whole.min < 0 && whole.max > 0) {
    search([&](float fraction) { return RealRange{fraction * whole.min, best.max}; });
    search([&](float fraction) { return RealRange{best.min, fraction * whole.max}; });
  }
  return best;
}

RealRange withoutTails(const TensorProfile &tensor) {
  const Histogram &histogram = tensor.histogram;
  uint64_t tail = histogram.total() / 10000;
  // Both scans stop at zero, which every range includes.
  size_t zero = -histogram.firstBin;
  size_t first = 0;
  size_t end = histogram.counts.size();
  for (uint64_t cut = 0; first < zero && cut + histogram.counts[first] <= tail;)
    cut += histogram.counts[first++];
  for (uint64_t cut = 0; end > zero && cut + histogram.counts[end - 1] <= tail;)
    cut += histogram.counts[--end];
  // A tensor that is nearly all zeros is about its few other values.
  if (first == end)
    return tensor.range;
  return {static_cast<float>(histogram.edge(first)), static_cast<float>(histogram.edge(end))};
}

} // namespace

RealRange calibrate(const TensorProfile &tensor, Calibration method, Schema schema) {
  // Large values tend to matter more than their squared error says, and unseen samples reach
  // further than the profiled ones.
  constexpr double cautiousWeight = 2;
  StandardFloats floats;
  if (method == Calibration::MinMax || tensor.histogram.total() == tensor.histogram.zeros)
    return tensor.range;
  RealRange range =
      method == Calibration::Percentile
          ? withoutTails(tensor)
          : leastSquaredError(tensor, schema, method == Calibration::Auto ? cautiousWeight : 1);
  return {std::clamp(range.min, tensor.range.min, tensor.range.max),
          std::clamp(range.max, tensor.range.min, tensor.range.max)};
}

} // namespace qc
