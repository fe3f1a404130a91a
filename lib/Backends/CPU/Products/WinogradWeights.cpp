#include "WinogradWeights.h"

namespace qc::cpu {
namespace {

constexpr int taps = 3;

/// Combines the three equal parts of `parts`.
std::vector<int32_t> combined(std::span<const int32_t> parts, std::array<int32_t, taps> factors) {
  std::vector<int32_t> result(parts.size() / taps);
  const size_t size = result.size();
  for (size_t i = 0; i < size; ++i)
    result[i] =
        factors[0] * parts[i] + factors[1] * parts[size + i] + factors[2] * parts[2 * size + i];
  return result;
}

} // namespace

int64_t largestSumOf(const WeightMatrix &weights, int32_t inputOffset) {
  int64_t largest = 0;
  for (int64_t column = 0; column < weights.channels(); ++column) {
    int64_t positive = 0;
    int64_t negative = 0;
    for (int32_t weight : weights.row(0, column)) {
      positive += std::max(weight, 0);
      negative += std::max(-weight, 0);
    }
    int64_t above = UINT8_MAX - inputOffset;
    largest = std::max({largest, above * positive + inputOffset * negative,
                        above * negative + inputOffset * positive});
  }
  return largest;
}

Tensor packWinogradWeights(const WinogradPlan &plan, const WeightMatrix &weights, int lanes) {
  int64_t columns = roundUp(weights.channels(), lanes);
  int64_t depth = 2 * plan.product.format.stepsPerSegment;
  Tensor packed(Type(ElemKind::Int16, {columns * plan.points() * depth}));
  int16_t *panels = packed.mutableValues<int16_t>().data();
  for (int64_t column = 0; column < weights.channels(); ++column) {
    int64_t lane = column % plan.product.panelColumns;
    int64_t width = std::min(plan.product.panelColumns, columns - (column - lane));
    int16_t *to = panels + (column - lane) * plan.points() * depth + 2 * lane;
    std::vector<int32_t> window = weights.row(0, column);
    for (int y = 0; y < plan.down.points(); ++y) {
      std::vector<int32_t> row = combined(window, plan.down.weightFactors(y));
      for (int x = 0; x < plan.across.points(); ++x, to += width * depth) {
        std::vector<int32_t> point = combined(row, plan.across.weightFactors(x));
        for (size_t channel = 0; channel < point.size(); ++channel)
          to[channel / 2 * 2 * width + channel % 2] = static_cast<int16_t>(point[channel]);
      }
    }
  }
  return packed;
}

Tensor packWinogradTaps(const WinogradPlan &plan, const WeightMatrix &weights) {
  int64_t stripBytes = plan.product.format.stepsPerSegment * winogradStepBytes;
  Tensor packed(Type(ElemKind::Int8, {ceilDiv(weights.channels(), stripColumns) * stripBytes}));
  for (int64_t column = 0; column < weights.channels(); ++column) {
    int8_t *to = packed.mutableValues<int8_t>().data() + column / stripColumns * stripBytes +
                 column % stripColumns * 2;
    std::vector<int32_t> window = weights.row(0, column);
    const size_t channels = window.size() / taps / taps;
    for (size_t first = 0; first < window.size(); first += channels, to += winogradTapBytes)
      for (size_t channel = 0; channel < channels; ++channel)
        to[channel / 2 * winogradStepBytes + channel % 2] =
            static_cast<int8_t>(window[first + channel]);
  }
  return packed;
}

Tensor packWinogradStarts(const WinogradPlan &plan, const WeightMatrix &weights, int lanes) {
  std::vector<int32_t> starts(roundUp(weights.channels(), lanes));
  for (int64_t column = 0; column < weights.channels(); ++column)
    starts[column] =
        static_cast<int32_t>(weights.startingSum(weights.row(0, column)) * plan.factor());
  return Tensor::of({std::ssize(starts)}, starts);
}

} // namespace qc::cpu
