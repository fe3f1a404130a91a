#include "ChannelFit.h"

#include <cmath>
#include <utility>

namespace qc {
namespace {

/// Calls `visit(channel, first, end)` for each run of elements in one channel.
template <typename Visit>
void forEachRun(const Tensor &tensor, int axis, Visit visit) {
  int64_t channels = tensor.extents()[axis], run = denseStrides(tensor.extents())[axis];
  for (int64_t first = 0; first < tensor.size();)
    for (int64_t channel = 0; channel < channels; ++channel, first += run)
      visit(channel, first, first + run);
}

} // namespace

void ChannelFit::Sums::add(const Sums &more, double weight) {
  count += weight * more.count;
  products += weight * more.products;
  for (int side : {0, 1}) {
    values[side] += weight * more.values[side];
    squares[side] += weight * more.squares[side];
  }
}

void ChannelFit::add(const Tensor &original, const Tensor &rescaled, double weight) {
  // A range that starts at zero does a Relu's work there, which is no saturation.
  float lowest = limits_ && limits_->min < 0 ? limits_->min : -HUGE_VALF;
  float highest = limits_ && limits_->max > 0 ? limits_->max : HUGE_VALF;
  std::span<const float> xs = original.values<float>(), ys = rescaled.values<float>();
  channels_.resize(original.extents()[axis_]);
  forEachRun(original, axis_, [&](int64_t channel, int64_t first, int64_t end) {
    Sums run;
    for (int64_t i = first; i < end; ++i)
      if (double x = xs[i], y = ys[i]; std::isfinite(x) && y > lowest && y < highest)
        run.add({1, {x, y}, {x * x, y * y}, x * y}, 1);
    channels_[channel].add(run, weight);
  });
}

void ChannelFit::fade(double factor) {
  for (Sums &sums : channels_)
    sums.add(std::exchange(sums, {}), factor);
}

Tensor ChannelFit::predict(const Tensor &known, int side) const {
  // Below this share of the squares, a variance is only their rounding.
  constexpr double leastVariance = 1e-12;
  std::vector<std::pair<float, float>> lines(known.extents()[axis_]);
  for (size_t c = 0; c < channels_.size(); ++c) {
    const auto &[count, values, squares, products] = channels_[c];
    if (count == 0)
      continue;
    double variance = squares[side] - values[side] * values[side] / count;
    double slope = variance > leastVariance * squares[side]
                       ? (products - values[0] * values[1] / count) / variance
                       : 0;
    lines[c] = {slope, (values[1 - side] - slope * values[side]) / count};
  }
  Tensor predicted(known.type());
  std::span<const float> from = known.values<float>();
  std::span<float> to = predicted.mutableValues<float>();
  // A Relu's zeros lie at the very end of the range, so the fit's error would pass for clipping.
  float slack = side == 0 && limits_ && limits_->min == 0 ? limits_->max / 256 : 0;
  forEachRun(known, axis_, [&](int64_t channel, int64_t first, int64_t end) {
    auto [slope, intercept] = lines[channel];
    for (int64_t i = first; i < end; ++i)
      to[i] = slope * from[i] + intercept;
    for (int64_t i = first; slack > 0 && i < end; ++i)
      to[i] = std::abs(to[i]) < slack && (to[i] < 0 || from[i] == 0) ? 0 : to[i];
  });
  return predicted;
}

} // namespace qc
