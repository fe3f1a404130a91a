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

/// Calls `visit(data, channel)` for each position on `axes`, which may be none.
template <typename Visit>
void forEachPosition(const float *data, std::span<const Axis> axes, int64_t channel,
                     Visit &&visit) {
  if (axes.empty())
    return visit(data, channel);
  const Axis &outer = axes.back();
  for (int64_t i = 0; i < outer.extent; ++i)
    forEachPosition(data + i * outer.stride, axes.first(axes.size() - 1),
                    outer.isChannel ? i : channel, visit);
}

/// Values are rounded to these before they are added. Doubles then sum them exactly, so the order
/// in which a backend's layout presents them does not matter.
constexpr float fineUnit = 0x1p-24F;

/// Each column of a matrix has an entry in each.
struct Columns {
  float *mins;
  float *maxes;
  double *sums; ///< In fine units.
};

template <int Rows>
[[gnu::always_inline]] inline void addRows(const float *data, int64_t stride, int64_t width,
                                           float *__restrict mins, float *__restrict maxes,
                                           double *__restrict sums) {
  for (int64_t i = 0; i < width; ++i) {
    float min = mins[i], max = maxes[i];
    double sum = 0;
    for (int row = 0; row < Rows; ++row) {
      float value = data[row * stride + i];
      // Turns infinities into NaN, which the comparisons pass over, and -0 into 0.
      value += value - value; // NOLINT(misc-redundant-expression)
      min = value < min ? value : min;
      max = value > max ? value : max;
      sum += std::isnan(value) ? 0 : std::rint(value / fineUnit);
    }
    mins[i] = min;
    maxes[i] = max;
    sums[i] += sum;
  }
}

QC_VECTORIZED void addMatrix(const float *data, Axis rows, int64_t width, Columns columns) {
  constexpr int together = 4;
  auto [mins, maxes, sums] = columns;
  int64_t row = 0;
  for (; row + together <= rows.extent; row += together)
    addRows<together>(data + row * rows.stride, rows.stride, width, mins, maxes, sums);
  for (; row < rows.extent; ++row)
    addRows<1>(data + row * rows.stride, 0, width, mins, maxes, sums);
}

/// Gives all the values to the first of `column`, by way of a matrix that vector code can take.
void addRun(const float *data, int64_t count, Columns column) {
  constexpr int64_t widest = 32;
  int64_t width = std::min(count, count < 16 * widest ? 8 : widest);
  std::array<float, widest> mins, maxes;
  std::array<double, widest> sums{};
  mins.fill(*column.mins);
  maxes.fill(*column.maxes);
  Columns lanes{mins.data(), maxes.data(), sums.data()};
  addMatrix(data, {count / width, width}, width, lanes);
  addMatrix(data + count / width * width, {1, 0}, count % width, lanes);
  *column.mins = *std::min_element(mins.begin(), mins.begin() + width);
  *column.maxes = *std::max_element(maxes.begin(), maxes.begin() + width);
  *column.sums = std::accumulate(sums.begin(), sums.begin() + width, *column.sums);
}

/// Sums that reach this many units may have wrapped around.
constexpr double largestSum = 0x1p62;

RealRange orZero(float min, float max) { return min <= max ? RealRange{min, max} : RealRange{}; }

} // namespace

void TensorStatistics::add(const TensorView &view) {
  addToChannels(view);
  if (product(view.extents) == 0)
    return;
  histogram_.cover(wholeRange());
  std::vector<Axis> axes = axesInMemory(view, {});
  forEachPosition(view.data, std::span(axes).subspan(1), 0, [&](const float *data, int64_t) {
    histogram_.addCovered(std::span(data, axes[0].extent));
  });
}

void TensorStatistics::addToChannels(const TensorView &view) {
  size_t channels = channelAxis_ ? view.extents[*channelAxis_] : 1;
  mins_.resize(channels, infinity);
  maxes_.resize(channels, -infinity);
  sums_.resize(channels);
  if (product(view.extents) == 0)
    return;
  valuesPerChannel_ += product(view.extents) / channels;
  std::vector<double> sums(channels);
  std::vector<Axis> axes = axesInMemory(view, channelAxis_);
  if (axes[0].isChannel) {
    axes.resize(std::max<size_t>(axes.size(), 2), {1, 0});
    forEachPosition(view.data, std::span(axes).subspan(2), 0, [&](const float *data, int64_t) {
      addMatrix(data, axes[1], axes[0].extent, {mins_.data(), maxes_.data(), sums.data()});
    });
  } else {
    forEachPosition(view.data, std::span(axes).subspan(1), 0, [&](const float *data, int64_t c) {
      addRun(data, axes[0].extent, {&mins_[c], &maxes_[c], &sums[c]});
    });
  }
  for (size_t c = 0; c < sums.size(); ++c) {
    double units = std::isnan(sums[c]) ? 0 : sums[c] * fineUnit / TensorProfile::sumUnit;
    sums_[c] = wrappingAdd(sums_[c], std::llround(std::clamp(units, -largestSum, largestSum)));
  }
}

RealRange TensorStatistics::wholeRange() const {
  return mins_.empty() ? RealRange{} : orZero(std::ranges::min(mins_), std::ranges::max(maxes_));
}

TensorProfile TensorStatistics::finish() && {
  TensorProfile profile{wholeRange(), std::move(histogram_), channelAxis_};
  if (!channelAxis_)
    return profile;
  for (int64_t c = 0; c < std::ssize(mins_); ++c) {
    profile.channelRanges.push_back(orZero(mins_[c], maxes_[c]));
    if (mins_[c] > maxes_[c])
      profile.emptyChannels.push_back(c);
  }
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
