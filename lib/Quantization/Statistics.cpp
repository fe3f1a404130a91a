#include "Statistics.h"

#include "Vectorized.h"

#include "qc/Support/Arithmetic.h"

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace qc {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

struct Axis {
  int64_t extent;
  int64_t stride;
  bool isChannel;
};

/// The view's axes in memory order, innermost first, with neighbours that have no gap between them
/// joined. The first has stride 1. The channel axis is joined to no other.
std::vector<Axis> axesInMemory(const TensorView &view, std::optional<int> channelAxis) {
  std::vector<Axis> sorted;
  for (int i = 0; i < std::ssize(view.extents); ++i)
    if (view.extents[i] > 1)
      sorted.push_back({view.extents[i], view.strides[i], channelAxis == i});
  std::ranges::sort(sorted, {}, &Axis::stride);
  std::vector<Axis> axes;
  for (const Axis &axis : sorted) {
    if (!axes.empty() && !axis.isChannel && !axes.back().isChannel &&
        axis.stride == axes.back().stride * axes.back().extent)
      axes.back().extent *= axis.extent;
    else
      axes.push_back(axis);
  }
  if (axes.empty() || axes.front().stride != 1)
    axes.insert(axes.begin(), {1, 1, false});
  return axes;
}

/// Calls `visit(values, channel)` for each stretch along the first axis.
template <typename Visit>
void forEachRun(const float *data, std::span<const Axis> axes, int64_t channel, Visit &&visit) {
  const Axis &outer = axes.back();
  if (axes.size() == 1)
    return visit(std::span(data, outer.extent), channel);
  for (int64_t i = 0; i < outer.extent; ++i)
    forEachRun(data + i * outer.stride, axes.first(axes.size() - 1), outer.isChannel ? i : channel,
               visit);
}

/// Gives each value to a channel of its own.
QC_VECTORIZED void addEach(std::span<const float> values, float *mins, float *maxes, double *sums) {
  for (size_t i = 0; i < values.size(); ++i) {
    // Turns infinities into NaN, which the comparisons pass over, and -0 into 0.
    float value = values[i] + (values[i] - values[i]);
    mins[i] = value < mins[i] ? value : mins[i];
    maxes[i] = value > maxes[i] ? value : maxes[i];
    sums[i] += std::isnan(value) ? 0 : value;
  }
}

/// Gives all the values to one channel.
void addAll(std::span<const float> values, float &min, float &max, double &sum) {
  constexpr size_t laneCount = 64;
  std::array<float, laneCount> mins, maxes;
  std::array<double, laneCount> sums{};
  mins.fill(min);
  maxes.fill(max);
  size_t used = std::min(laneCount, values.size());
  for (; values.size() >= laneCount; values = values.subspan(laneCount))
    addEach(values.first(laneCount), mins.data(), maxes.data(), sums.data());
  addEach(values, mins.data(), maxes.data(), sums.data());
  min = *std::min_element(mins.begin(), mins.begin() + used);
  max = *std::max_element(maxes.begin(), maxes.begin() + used);
  sum = std::accumulate(sums.begin(), sums.begin() + used, sum);
}

/// Sums that reach this many units may have wrapped around.
constexpr double largestSum = 0x1p62;

RealRange orZero(float min, float max) { return min <= max ? RealRange{min, max} : RealRange{}; }

} // namespace

void TensorStatistics::add(const TensorView &view) {
  size_t channels = channelAxis_ ? view.extents[*channelAxis_] : 1;
  mins_.resize(channels, infinity);
  maxes_.resize(channels, -infinity);
  sums_.resize(channels);
  if (product(view.extents) == 0)
    return;
  valuesPerChannel_ += product(view.extents) / channels;
  addToChannels(view);
  histogram_.cover(wholeRange());
  forEachRun(view.data, axesInMemory(view, {}), 0,
             [&](std::span<const float> values, int64_t) { histogram_.addCovered(values); });
}

void TensorStatistics::addToChannels(const TensorView &view) {
  std::vector<double> sums(sums_.size());
  std::vector<Axis> axes = axesInMemory(view, channelAxis_);
  forEachRun(view.data, axes, 0, [&](std::span<const float> values, int64_t channel) {
    if (axes.front().isChannel)
      addEach(values, mins_.data(), maxes_.data(), sums.data());
    else
      addAll(values, mins_[channel], maxes_[channel], sums[channel]);
  });
  for (size_t c = 0; c < sums.size(); ++c) {
    double units = std::clamp(sums[c] / TensorProfile::sumUnit, -largestSum, largestSum);
    sums_[c] = static_cast<int64_t>(static_cast<uint64_t>(sums_[c]) + std::llround(units));
  }
}

RealRange TensorStatistics::wholeRange() const {
  return mins_.empty() ? RealRange{} : orZero(std::ranges::min(mins_), std::ranges::max(maxes_));
}

TensorProfile TensorStatistics::finish() && {
  TensorProfile profile{wholeRange(), std::move(histogram_), channelAxis_};
  if (!channelAxis_)
    return profile;
  for (size_t c = 0; c < mins_.size(); ++c)
    profile.channelRanges.push_back(orZero(mins_[c], maxes_[c]));
  profile.channelSums = std::move(sums_);
  profile.valuesPerChannel = valuesPerChannel_;
  return profile;
}

std::vector<double> TensorProfile::channelMeans() const {
  auto count = static_cast<double>(valuesPerChannel);
  std::vector<double> means;
  for (size_t c = 0; c < std::min(channelSums.size(), channelRanges.size()); ++c) {
    auto [min, max] = channelRanges[c];
    if (count == 0 || std::max(-min, max) * count / sumUnit >= largestSum)
      return {};
    // The range bounds what rounding to units can do to a faint channel.
    means.push_back(std::clamp<double>(channelSums[c] * sumUnit / count, min, max));
  }
  return means;
}

} // namespace qc
