// Factors f make rounding the tensor cost step^2 * sum(A / f^2), where A is the energy of the
// weights that meet a channel, so each channel should fill the range. They make rounding the
// weights cost about sum(A / f^2) * sum(f^2 * variance), which is least where f^4 goes with A /
// variance. So the factors follow that rule times a common level, each up to where its channel is
// full, and the level is searched.
#include "Tuning/ChannelFactors.h"

#include "Statistics.h"

#include <cmath>
#include <numbers>
#include <set>

namespace qc {
namespace {

/// A typical step of weights in safe runs, as a share of their root mean square.
constexpr double weightStep = 1.0 / 20;
/// The share of the weights' squared error that compensation leaves.
constexpr double uncompensated = 0.35;
constexpr double widestFactors = 0x1p20;

/// A peak has neighbours that are clipped with it, and tends to be what the model looks for.
constexpr double peakWeight = 32;

double widthOf(RealRange range) { return double{range.max} - range.min; }

double zeroShareOf(const TensorProfile &tensor) {
  return static_cast<double>(tensor.histogram.zeros) /
         (static_cast<double>(tensor.histogram.total()) + 1);
}

double medianOf(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// Other samples take a channel further than these did, and a sparse one may go several times as
/// far. How much room to leave is found by leaving out each channel's furthest sample.
class Room {
public:
  Room(const ChannelFacts &facts, bool shifts)
      : facts_(facts), peaks_(facts.evidence.peaks), shifts_(shifts) {
    std::vector<double> widths;
    for (RealRange channel : seen())
      if (double width = widthOf(anchored(channel)); width > 0)
        widths.push_back(width);
    typicalWidth_ = widths.empty() ? 0 : medianOf(widths);
  }

  const std::vector<RealRange> &seen() const {
    return peaks_.first.empty() ? facts_.tensor.channelRanges : peaks_.first;
  }

  double margin() const {
    if (peaks_.sampleCount < 2) {
      double count = static_cast<double>(std::max<uint64_t>(facts_.tensor.valuesPerChannel, 1));
      return std::min(1.5 / (1 - zeroShareOf(facts_.tensor)), 8.0) * (1 + 8 / std::sqrt(count));
    }
    constexpr std::array margins = {1.0, 1.15, 1.35, 1.6, 2.0, 2.6, 3.5, 5.0, 8.0, 16.0};
    return std::ranges::min(margins, {}, [&](double margin) { return errorWith(margin); }) *
           (1.1 + 2.0 / static_cast<double>(peaks_.sampleCount));
  }

  /// A faint channel's range says little, so it is drawn towards the typical one. A channel that
  /// never moved gets all of that. None gets more than the whole tensor has.
  RealRange widened(RealRange channel, double margin) const {
    channel = anchored(channel);
    RealRange whole = anchored(facts_.tensor.range);
    double width = widthOf(channel);
    double anchor = channel.min > 0 || channel.max < 0 ? channel.min + width / 2 : 0;
    double below = width > 0 ? anchor - channel.min : typicalWidth_;
    double above = width > 0 ? channel.max - anchor : typicalWidth_;
    if (width > 0)
      margin = std::max(margin, std::sqrt(std::sqrt(typicalWidth_ / width)));
    return {static_cast<float>(std::max<double>(anchor - below * margin, whole.min)),
            static_cast<float>(std::min<double>(anchor + above * margin, whole.max))};
  }

private:
  RealRange anchored(RealRange range) const {
    return shifts_ ? range : RealRange{std::min(range.min, 0.0F), std::max(range.max, 0.0F)};
  }

  /// In one sample.
  double errorWith(double margin) const {
    auto samples = static_cast<double>(peaks_.sampleCount);
    double values = peaks_.valuesPerChannel / samples;
    double rounded = values * (shifts_ ? 1 : 1 - zeroShareOf(facts_.tensor));
    double error = 0;
    for (size_t c = 0; c < peaks_.first.size(); ++c) {
      double step = widthOf(widened(peaks_.first[c], margin)) / 255;
      RealRange without = widened(peaks_.second[c], margin);
      double excess = std::max(peaks_.first[c].max - without.max, 0.0F) +
                      std::max(without.min - peaks_.first[c].min, 0.0F);
      error +=
          facts_.weightEnergies[c] * (rounded * step * step / 12 +
                                      std::min(values + 1, peakWeight) * excess * excess / samples);
    }
    return error;
  }

  const ChannelFacts &facts_;
  const ChannelPeaks &peaks_;
  bool shifts_;
  double typicalWidth_;
};

class FactorSearch {
public:
  FactorSearch(const ChannelFacts &facts, bool shifts)
      : facts_(facts), shifts_(shifts), zeroShare_(zeroShareOf(facts.tensor)) {
    Room room(facts, shifts);
    margin_ = room.margin();
    const std::vector<double> &measured = facts.evidence.variances;
    for (RealRange channel : room.seen()) {
      RealRange reach = room.widened(channel, margin_);
      centers_.push_back(shifts ? reach.min / 2 + reach.max / 2 : 0);
      reaches_.push_back({reach.min - centers_.back(), reach.max - centers_.back()});
      double variance = measured.empty() ? widthOf(channel) * widthOf(channel) / 100
                                         : measured[variances_.size()];
      variances_.push_back(std::max(variance, widthOf(reach) * widthOf(reach) * 1e-5));
    }
  }

  ChannelFactors run() {
    ChannelFactors best{.gain = 1};
    if (!std::isnormal(std::ranges::min(variances_)))
      return best;
    RealRange whole = facts_.tensor.range;
    double baseline = errorOf(std::vector<double>(reaches_.size(), 1), whole, true);
    RealRange covered =
        scaledRange(reaches_, {Floats(reaches_.size(), 1), Floats(reaches_.size())});
    double below = -covered.min / widthOf(covered);
    for (double share : std::set{below, below * 2, below * 4, (1 + below) / 2, 0.5}) {
      constexpr int levels = 24;
      double level = 0x1p-6;
      for (int i = 0; share <= 1 && i < levels; ++i, level *= std::numbers::sqrt2) {
        ChannelFactors tried = factorsAt(share, level, widthOf(whole));
        std::vector<double> factors(tried.scaling.factors.begin(), tried.scaling.factors.end());
        tried.gain = baseline / errorOf(factors, tried.range, !shifts_);
        if (tried.gain > best.gain && std::isfinite(tried.gain))
          best = std::move(tried);
      }
    }
    return best;
  }

private:
  /// The channels fit a range of `width`, of which `share` lies below zero.
  ChannelFactors factorsAt(double share, double level, double width) const {
    std::vector<double> full, balanced, ratios;
    for (size_t c = 0; c < reaches_.size(); ++c) {
      auto [min, max] = reaches_[c];
      full.push_back(width * std::min(min < 0 ? share / -min : HUGE_VAL,
                                      max > 0 ? (1 - share) / max : HUGE_VAL));
      balanced.push_back(std::sqrt(std::sqrt(facts_.weightEnergies[c] / variances_[c])));
      if (balanced.back() > 0)
        ratios.push_back(full.back() / balanced.back());
    }
    ChannelFactors result{{.shifts = centers_}, {}, static_cast<float>(margin_)};
    double typical = ratios.empty() ? 0 : medianOf(ratios);
    for (size_t c = 0; c < full.size(); ++c) {
      double factor =
          facts_.window == 0 ? full[c] : std::min(full[c], balanced[c] * typical * level);
      result.scaling.factors.push_back(
          static_cast<float>(std::clamp(factor, 1 / widestFactors, widestFactors)));
    }
    result.range = scaledRange(reaches_, {result.scaling.factors, Floats(full.size())});
    return result;
  }

  /// Zeros cost nothing as long as they stay zeros.
  double errorOf(const std::vector<double> &factors, RealRange range, bool keepsZeros) const {
    double step = chooseParameters(range, facts_.schema).scales[0];
    auto count = static_cast<double>(factors.size());
    double energy = 0, loudest = 0, variance = 0;
    for (size_t c = 0; c < factors.size(); ++c) {
      double square = factors[c] * factors[c];
      energy += facts_.weightEnergies[c] / square;
      loudest = std::max(loudest, facts_.weightEnergies[c] / square);
      variance += variances_[c] * square;
    }
    double zeros = keepsZeros ? zeroShare_ : 0;
    double ofInputs = step * step * energy * (1 - zeros);
    if (facts_.window == 0)
      return ofInputs;
    // A step is set by the typical weight, or by the largest where one channel stands out.
    double steps = std::max(weightStep * weightStep * energy / count, 2 * loudest / (127 * 127));
    return ofInputs + steps * variance * (facts_.evidence.variances.empty() ? 1 : uncompensated);
  }

  const ChannelFacts &facts_;
  bool shifts_;
  double zeroShare_;
  Floats centers_;
  /// Around the centers.
  std::vector<RealRange> reaches_;
  std::vector<double> variances_;
  double margin_ = 0;
};

} // namespace

void ChannelPeaks::add(const TensorView &view, int axis) {
  TensorStatistics statistics(axis);
  statistics.addToChannels(view);
  TensorProfile sample = std::move(statistics).finish();
  for (std::vector<RealRange> *ranges : {&first, &second})
    ranges->resize(sample.channelRanges.size(), {HUGE_VALF, -HUGE_VALF});
  for (size_t c = 0; c < first.size(); ++c) {
    auto [min, max] = sample.channelRanges[c];
    second[c] = {std::min(second[c].min, std::max(first[c].min, min)),
                 std::max(second[c].max, std::min(first[c].max, max))};
    first[c] = {std::min(first[c].min, min), std::max(first[c].max, max)};
  }
  ++sampleCount;
  valuesPerChannel += static_cast<double>(sample.valuesPerChannel);
}

ChannelFactors chooseChannelFactors(const ChannelFacts &facts, bool shifts) {
  return FactorSearch(facts, shifts).run();
}

RealRange scaledRange(std::span<const RealRange> channels, const ChannelScaling &scaling) {
  RealRange range;
  for (size_t c = 0; c < channels.size(); ++c)
    range = {std::min(range.min, (channels[c].min - scaling.shifts[c]) * scaling.factors[c]),
             std::max(range.max, (channels[c].max - scaling.shifts[c]) * scaling.factors[c])};
  return range;
}

} // namespace qc
