#include "Tuning/InputStudy.h"

#include "Vectorized.h"
#include "Weights/CodeGrid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qc {
namespace {

struct RowSums {
  double gain = 0;
  RealRange range;
  /// What rounding does to the outputs, in steps.
  double change = 0;
};

QC_VECTORIZED RowSums sumRow(const float *values, const float *gradients, int64_t length,
                             float stepsPerUnit) {
  constexpr int64_t laneCount = 16;
  std::array<float, laneCount> gains{}, mins{}, maxes{}, changes{};
  auto add = [&](int64_t lane, int64_t at) {
    float square = gradients[at] * gradients[at];
    gains[lane] += values[at] != 0 ? square : 0;
    float steps = values[at] * stepsPerUnit;
    changes[lane] += gradients[at] * (roundSteps(steps) - steps);
    mins[lane] = std::min(mins[lane], values[at]);
    maxes[lane] = std::max(maxes[lane], values[at]);
  };
  int64_t first = 0;
  for (; first + laneCount <= length; first += laneCount)
    for (int64_t lane = 0; lane < laneCount; ++lane)
      add(lane, first + lane);
  for (; first < length; ++first)
    add(0, first);
  return {std::accumulate(gains.begin(), gains.end(), 0.0),
          {std::ranges::min(mins), std::ranges::max(maxes)},
          std::accumulate(changes.begin(), changes.end(), 0.0)};
}

/// Over some values v, in steps, with gradients g.
struct TailSums {
  double g = 0, gv = 0, gg = 0, ggv = 0, ggvv = 0;

  void add(double value, double gradient) {
    double square = gradient * gradient;
    *this += {gradient, gradient * value, square, square * value, square * value * value};
  }
  void operator+=(const TailSums &more) {
    *this = {g + more.g, gv + more.gv, gg + more.gg, ggv + more.ggv, ggvv + more.ggvv};
  }
  /// Clipping errs one way, so neighbours' errors may add up instead of averaging out.
  double errorOfClippingAt(double end) const {
    return std::max((gv - end * g) * (gv - end * g), ggvv - 2 * end * ggv + end * end * gg);
  }
};

} // namespace

void InputStudy::add(std::span<const float> values, std::span<const float> gradients,
                     int64_t rowLength) {
  // The range is not chosen yet, so each sample tries another likely one.
  float stepsPerUnit =
      (300 + 37 * static_cast<float>(sampleCount_++ * 5 % 8)) / (ends_[1] - ends_[0]);
  double wholeChange = 0;
  for (size_t first = 0; first < values.size(); first += rowLength) {
    auto [gain, range, change] = sumRow(&values[first], &gradients[first], rowLength,
                                        std::isfinite(stepsPerUnit) ? stepsPerUnit : 0);
    wholeChange += change;
    gain_ += gain;
    for (size_t i = 0; i < rowOffsets.size(); ++i) {
      double step =
          std::max(range.max / (127.0 - rowOffsets[i]), range.min / (-128.0 - rowOffsets[i]));
      rowScaledErrors_[i] += gain * step * step / 12;
    }
  }
  measuredGain_ += 12 * wholeChange * wholeChange;
  addClipping(values, gradients);
}

void InputStudy::addClipping(std::span<const float> values, std::span<const float> gradients) {
  constexpr size_t chunk = 1024;
  std::array<float, 2> stepsPerUnit{};
  for (int side : {0, 1})
    stepsPerUnit[side] = std::isnormal(ends_[side]) ? stepCount / ends_[side] : 0;
  std::array<std::array<TailSums, stepCount + 1>, 2> tails{};
  std::array<size_t, chunk> large;
  for (size_t first = 0; first < values.size(); first += chunk) {
    // Listing the large values first saves a branch that could not be predicted.
    size_t count = 0;
    for (size_t i = first; i < std::min(first + chunk, values.size()); ++i) {
      large[count] = i;
      count += values[i] * stepsPerUnit[values[i] > 0] >= firstStep;
    }
    for (size_t i : std::span(large).first(count)) {
      float steps = std::min<float>(values[i] * stepsPerUnit[values[i] > 0], stepCount);
      tails[values[i] > 0][static_cast<int>(steps)].add(steps, gradients[i]);
    }
  }
  for (int side : {0, 1}) {
    TailSums beyond;
    double unit = double{ends_[side]} / stepCount;
    for (int step = stepCount; step >= firstStep; --step) {
      beyond += tails[side][step];
      clippingErrors_[side][step] += beyond.errorOfClippingAt(step) * unit * unit;
    }
  }
}

void InputStudy::merge(const InputStudy &other) {
  gain_ += other.gain_;
  measuredGain_ += other.measuredGain_;
  for (size_t i = 0; i < rowOffsets.size(); ++i)
    rowScaledErrors_[i] += other.rowScaledErrors_[i];
  for (int side : {0, 1})
    for (int step = firstStep; step <= stepCount; ++step)
      clippingErrors_[side][step] += other.clippingErrors_[side][step];
}

int32_t InputStudy::bestRowOffset() const {
  return rowOffsets[std::ranges::min_element(rowScaledErrors_) - rowScaledErrors_.begin()];
}

double InputStudy::rowScaledError(int32_t offset) const {
  return rowScaledErrors_[std::ranges::find(rowOffsets, offset) - rowOffsets.begin()];
}

RealRange InputStudy::bestRange() const {
  RealRange best;
  double least = HUGE_VAL;
  for (int low = firstStep; low <= stepCount; ++low)
    for (int high = firstStep; high <= stepCount; ++high) {
      RealRange range{ends_[0] / stepCount * low, ends_[1] / stepCount * high};
      double step = (double{range.max} - range.min) / 255;
      double error = gain() * step * step / 12 + clippingErrors_[0][low] + clippingErrors_[1][high];
      if (error < least) {
        least = error;
        best = range;
      }
    }
  return best;
}

double errorOfAttentionWeights(std::span<const float> weights, std::span<const float> gradients,
                               int64_t rowLength) {
  double error = 0;
  for (size_t first = 0; first < weights.size(); first += rowLength) {
    std::span<const float> row = weights.subspan(first, rowLength);
    float codesPerUnit = 255 / std::max(std::ranges::max(row), smallestScale * 0x1p8F);
    float exact = 0, rounded = 0, total = 0;
    for (int64_t i = 0; i < rowLength; ++i) {
      float code = roundSteps(row[i] * codesPerUnit);
      exact += row[i] * gradients[first + i];
      rounded += code * gradients[first + i];
      total += code;
    }
    double change = total > 0 ? rounded / total - exact : 0;
    error += change * change;
  }
  return error;
}

} // namespace qc
