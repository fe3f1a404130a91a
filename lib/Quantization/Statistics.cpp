#include "Statistics.h"

#include "qc/Support/Arithmetic.h"

#include <array>
#include <limits>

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

/// Widens one range for each value.
void widenEach(std::span<const float> values, float *mins, float *maxes) {
  for (size_t i = 0; i < values.size(); ++i) {
    // Turns infinities into NaN, which the comparisons pass over, and -0 into 0.
    float value = values[i] + (values[i] - values[i]);
    mins[i] = value < mins[i] ? value : mins[i];
    maxes[i] = value > maxes[i] ? value : maxes[i];
  }
}

/// Widens one range by all the values.
void widenByAll(std::span<const float> values, float &min, float &max) {
  constexpr size_t laneCount = 32;
  std::array<float, laneCount> mins, maxes;
  mins.fill(min);
  maxes.fill(max);
  size_t used = std::min(laneCount, values.size());
  for (; values.size() >= laneCount; values = values.subspan(laneCount))
    widenEach(values.first(laneCount), mins.data(), maxes.data());
  widenEach(values, mins.data(), maxes.data());
  min = *std::min_element(mins.begin(), mins.begin() + used);
  max = *std::max_element(maxes.begin(), maxes.begin() + used);
}

RealRange orZero(float min, float max) { return min <= max ? RealRange{min, max} : RealRange{}; }

} // namespace

void TensorStatistics::add(const TensorView &view) {
  size_t channels = channelAxis_ ? view.extents[*channelAxis_] : 1;
  mins_.resize(channels, infinity);
  maxes_.resize(channels, -infinity);
  if (product(view.extents) == 0)
    return;
  widenRanges(view);
  histogram_.cover(wholeRange());
  forEachRun(view.data, axesInMemory(view, {}), 0,
             [&](std::span<const float> values, int64_t) { histogram_.addCovered(values); });
}

void TensorStatistics::widenRanges(const TensorView &view) {
  std::vector<Axis> axes = axesInMemory(view, channelAxis_);
  forEachRun(view.data, axes, 0, [&](std::span<const float> values, int64_t channel) {
    if (axes.front().isChannel)
      widenEach(values, mins_.data(), maxes_.data());
    else
      widenByAll(values, mins_[channel], maxes_[channel]);
  });
}

RealRange TensorStatistics::wholeRange() const {
  return mins_.empty() ? RealRange{} : orZero(std::ranges::min(mins_), std::ranges::max(maxes_));
}

TensorProfile TensorStatistics::finish() && {
  TensorProfile profile{wholeRange(), std::move(histogram_), channelAxis_};
  for (size_t c = 0; channelAxis_ && c < mins_.size(); ++c)
    profile.channelRanges.push_back(orZero(mins_[c], maxes_[c]));
  return profile;
}

} // namespace qc
