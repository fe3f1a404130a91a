#include "Tuning/Ranges.h"

#include "Blame.h"

#include <cmath>
#include <numbers>

namespace qc {
namespace {

/// The studied samples are few, so others reach somewhat further.
constexpr float studyHeadroom = 1.1F;

RealRange times(RealRange range, float factor) { return {range.min * factor, range.max * factor}; }

RealRange spanning(RealRange a, RealRange b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

RealRange within(RealRange range, RealRange whole) {
  return {std::max(range.min, whole.min), std::min(range.max, whole.max)};
}

/// 16-bit codes have bits to spare for what the samples did not show. A gate has one value for each
/// channel, and may have been nearly still in every sample, so it gets more unless the floor needs
/// them.
float wideHeadroomOf(const TensorProfile &tensor, int64_t sampleCount,
                     const QuantizeOptions &options) {
  constexpr double modestFloor = 30;
  if (options.activationBits == 16)
    return 2;
  return tensor.valuesPerChannel == sampleCount && options.minSqnr.value_or(0) <= modestFloor ? 24
                                                                                              : 4;
}

/// The mean excess of the outermost few values at one end over the next one.
double tailOf(const Histogram &histogram, bool isUpper) {
  constexpr uint64_t few = 8;
  double sum = 0, last = 0;
  uint64_t left = few;
  for (size_t i = 0, bins = histogram.counts.size(); i < bins; ++i) {
    size_t bin = isUpper ? bins - 1 - i : i;
    last = isUpper ? std::max(histogram.edge(bin), 0.0) : std::min(histogram.edge(bin + 1), 0.0);
    uint64_t taken = std::min(left, histogram.counts[bin]);
    sum += static_cast<double>(taken) * last;
    left -= taken;
    if (histogram.counts[bin] > taken)
      return sum / few - last;
  }
  return 0;
}

/// Where few values were seen, as in a pooled vector, one in every few samples will pass the
/// largest. If the tail goes on as an exponential with a mean of `tail`, this much further it costs
/// as much in clipping as it would in coarser steps. Zero where that is short of the end.
float endBeyond(float end, double tail, double width, double count) {
  constexpr double weight = 4 * 12 * 255 * 255;
  constexpr double mostGrowth = 0.75;
  double ratio = weight * std::abs(tail) / (width * count);
  if (!(ratio >= 2))
    return 0;
  double growth =
      std::min(std::abs(tail) * std::ilogb(ratio) * std::numbers::ln2, mostGrowth * std::abs(end));
  return static_cast<float>(end + std::copysign(growth, end));
}

RealRange likelyReach(const TensorProfile &tensor) {
  const Histogram &histogram = tensor.histogram;
  auto [min, max] = spanning(tensor.range, {});
  auto count = static_cast<double>(histogram.total() - histogram.zeros);
  double width = double{max} - min;
  return {endBeyond(min, tailOf(histogram, false), width, count),
          endBeyond(max, tailOf(histogram, true), width, count)};
}

} // namespace

Ranges::Ranges(const Profile &profile, const Equalized &equalized, const Study &study,
               const QuantizeOptions &options)
    : profile_(profile), study_(study), options_(options) {
  for (const auto &[name, range] : equalized.ranges)
    scaled_[name] = {range};
  for (const auto &[original, tensor] : equalized.tensors) {
    const TensorProfile &entry = profile.tensors.at(original);
    origins_[tensor.name] = {&tensor, &entry};
    scaled_[tensor.name] = {scaledRange(entry.channelRanges, tensor.scaling)};
  }
  for (const auto &[name, histogram] : study.histograms)
    scaled_[name].histogram = histogram;
}

const TensorProfile *Ranges::find(const std::string &name) const {
  for (const auto *tensors : {&scaled_, &profile_.tensors})
    if (auto found = tensors->find(name); found != tensors->end())
      return &found->second;
  return nullptr;
}

RealRange Ranges::choose(const std::string &name, ElemKind storage) const {
  const TensorProfile &tensor = *find(name);
  RealRange range = calibrate(tensor, options_.calibration, options_.schema, storage);
  auto origin = origins_.find(name);
  bool isScaled = origin != origins_.end();
  // A range without a histogram may be one that the user forces.
  if (options_.calibration != Calibration::Auto || (!isScaled && tensor.histogram.total() == 0))
    return range;
  RealRange whole = isScaled ? origin->second.first->range : tensor.range;
  if (storage == ElemKind::Int16)
    return times(
        spanning(whole, tensor.range),
        wideHeadroomOf(isScaled ? *origin->second.second : tensor, profile_.sampleCount, options_));
  if (auto needed = study_.neededRanges.find(name); needed != study_.neededRanges.end())
    range = spanning(range, times(needed->second, studyHeadroom));
  if (isScaled)
    return within(times(range, origin->second.first->margin), whole);
  range = within(range, spanning(whole, {}));
  // Rounding a scale up to a power of two leaves such room already.
  return options_.schema == Schema::PowerOfTwo ? range : spanning(range, likelyReach(tensor));
}

Result<RealRange> Ranges::rangeOf(const std::string &name, ElemKind storage) const {
  if (!knows(name))
    return missingRange(name, options_);
  auto [entry, isNew] = chosen_.try_emplace({name, storage});
  if (isNew)
    entry->second = choose(name, storage);
  return entry->second;
}

Result<RealRange> Ranges::wholeRangeOf(const std::string &name) const {
  return knows(name) ? find(name)->range : rangeOf(name, ElemKind::Int8);
}

std::optional<Spread> Ranges::spreadOf(const std::string &name) const {
  const TensorProfile *tensor = find(name);
  double factor = 1;
  if (auto origin = origins_.find(name);
      origin != origins_.end() && tensor->histogram.total() == 0) {
    // The stale histogram still tells the size, with the channels' widths for its weights.
    tensor = origin->second.second;
    double before = 0, after = 0;
    for (size_t c = 0; c < tensor->channelRanges.size(); ++c) {
      double width = double{tensor->channelRanges[c].max} - tensor->channelRanges[c].min;
      before += width * width;
      width *= origin->second.first->scaling.factors[c];
      after += width * width;
    }
    factor = std::sqrt(after / before);
  }
  if (!tensor)
    return {};
  const Histogram &histogram = tensor->histogram;
  double magnitudes = 0, squares = 0;
  for (size_t i = 0; i < histogram.counts.size(); ++i) {
    double value = factor * std::abs(histogram.edge(i) + histogram.edge(i + 1)) / 2;
    magnitudes += static_cast<double>(histogram.counts[i]) * value;
    squares += static_cast<double>(histogram.counts[i]) * value * value;
  }
  auto total = static_cast<double>(histogram.total());
  double nonZero = total - static_cast<double>(histogram.zeros);
  if (!std::isnormal(squares))
    return {};
  return Spread{squares / total, magnitudes / nonZero, nonZero / total, nonZero};
}

} // namespace qc
