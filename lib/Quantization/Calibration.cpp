// Picks a clipping range from a histogram.
#include "qc/Quantization/Calibration.h"

#include "RangeCosts.h"

#include "qc/Support/StandardFloats.h"

namespace qc {
namespace {

/// Tries fractions of both ends at once, for the symmetric schemas' sake, and then of each in turn.
/// Every range that it tries includes `kept`.
template <typename Cost>
RealRange cheapestRange(RealRange whole, RealRange kept, Schema schema, ElemKind storage,
                        const Cost &cost) {
  constexpr float shrink = 0.96F;
  constexpr int tries = 96;
  whole = {std::min(whole.min, 0.0F), std::max(whole.max, 0.0F)};
  RealRange best = whole;
  double least = cost(Levels(chooseParameters(best, schema, storage)));
  auto search = [&](auto rangeAt) {
    float fraction = 1;
    RealRange previous = best;
    for (int i = 0; i < tries; ++i, fraction *= shrink) {
      RealRange range = rangeAt(fraction);
      range = {std::min(range.min, kept.min), std::max(range.max, kept.max)};
      if (std::exchange(previous, range) == range)
        continue;
      if (double loss = cost(Levels(chooseParameters(range, schema, storage))); loss < least) {
        least = loss;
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

RealRange within(RealRange range, RealRange whole) {
  return {std::clamp(range.min, whole.min, whole.max), std::clamp(range.max, whole.min, whole.max)};
}

/// Leaves out at most `tail` values at each end.
RealRange withoutTails(const TensorProfile &tensor, uint64_t tail) {
  const Histogram &histogram = tensor.histogram;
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
  return within(
      {static_cast<float>(histogram.edge(first)), static_cast<float>(histogram.edge(end))},
      tensor.range);
}

} // namespace

RealRange calibrate(const TensorProfile &tensor, Calibration method, Schema schema,
                    ElemKind storage) {
  // Large values tend to matter more than their squared error says, and unseen samples reach
  // further than the profiled ones.
  constexpr double cautiousWeight = 2;
  StandardFloats floats;
  const Histogram &histogram = tensor.histogram;
  uint64_t nonZeros = histogram.total() - histogram.zeros;
  if (method == Calibration::MinMax || nonZeros == 0)
    return tensor.range;
  if (method == Calibration::Percentile)
    return withoutTails(tensor, histogram.total() / 10000);
  // Entropy does not see how far a clipped value moves, so it may not clip many.
  if (method == Calibration::Kl)
    return within(cheapestRange(tensor.range, withoutTails(tensor, nonZeros / 10000), schema,
                                storage, RelativeEntropy(histogram)),
                  tensor.range);
  SquaredError error(histogram, method == Calibration::Auto ? cautiousWeight : 1);
  return within(cheapestRange(tensor.range, {}, schema, storage, error), tensor.range);
}

} // namespace qc
