#include "Weights/CodeGrid.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace qc {
namespace {

/// The weights of one sign in a pair. Taking an excess from them costs `stiffness` times its
/// square.
struct Load {
  double sum;
  double stiffness;
};

/// With the largest weight as the unit.
double scaleForPairs(std::span<const float> rows, std::span<const float> importance, float unit,
                     float highest) {
  size_t depth = importance.size();
  std::vector<Load> loads;
  for (size_t row = 0; row < rows.size(); row += depth)
    for (size_t k = 0; k + 1 < depth; k += 2) {
      float a = rows[row + k] * unit, b = rows[row + k + 1] * unit;
      if (float sum = std::abs(a + b); sum > 1)
        loads.push_back({sum, (a * a * importance[k] + b * b * importance[k + 1]) / (sum * sum)});
    }
  double rounding = std::accumulate(importance.begin(), importance.end(), 0.0) *
                    static_cast<double>(rows.size()) / static_cast<double>(12 * depth);

  // The error is a convex quadratic wherever the same pairs are too large, and each of these steps
  // goes to that quadratic's least, which drops some of them.
  double scale = 1.0 / highest;
  for (size_t before = loads.size() + 1; loads.size() < before;) {
    double pull = 0, stiffness = 0;
    for (const Load &load : loads) {
      pull += load.stiffness * load.sum;
      stiffness += load.stiffness;
    }
    scale = std::max(scale, safeRunSum * pull / (rounding + safeRunSum * safeRunSum * stiffness));
    before = loads.size();
    std::erase_if(loads, [&](const Load &load) { return load.sum <= safeRunSum * scale; });
  }
  return scale;
}

/// Multipliers are whole numbers, so a slightly coarser scale may save many lanes their next one.
/// Half of any scale would be no worse, so the best is below twice the least.
double scaleForRuns(std::span<const float> rows, std::span<const float> importance, float unit,
                    const CodeGrid &grid, double least) {
  constexpr size_t scalesTried = 16;
  constexpr float growth = 1.044F;
  std::array<float, scalesTried> scales{static_cast<float>(least)}, errors{};
  for (size_t i = 1; i < scalesTried; ++i)
    scales[i] = scales[i - 1] * growth;
  int64_t depth = std::ssize(importance);
  for (size_t row = 0; row < rows.size(); row += depth)
    for (int64_t first = 0, end = 0; first < depth; first = end) {
      end = grid.endOfRun(first, depth);
      std::array<float, 2> positive{}, negative{}, weight{};
      for (int64_t k = first; k < end; ++k) {
        positive[laneOf(k)] += std::max(rows[row + k] * unit, 0.0F);
        negative[laneOf(k)] += std::max(-rows[row + k] * unit, 0.0F);
        weight[laneOf(k)] += importance[k];
      }
      for (int lane : {0, 1})
        for (size_t i = 0; i < scalesTried; ++i) {
          float step =
              scales[i] * grid.multiplierFor(std::max(positive[lane], negative[lane]) / scales[i]);
          errors[i] += weight[lane] * step * step;
        }
    }
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

} // namespace

double bestScale(std::span<const float> rows, std::span<const float> importance,
                 const CodeGrid &grid) {
  float peak = 0;
  for (float weight : rows)
    peak = std::max(peak, std::abs(weight));
  if (grid.runLength == 0 || !std::isnormal(1 / peak))
    return double{peak} / grid.highest;
  double scale = scaleForPairs(rows, importance, 1 / peak, grid.highest);
  return peak *
         (grid.runLength > 1 ? scaleForRuns(rows, importance, 1 / peak, grid, scale) : scale);
}

float windowLoad(std::span<const float> window) {
  constexpr float safeMagnitudes = 257;
  float magnitudes = 0, highest = 0, lowest = 0, pair = 0;
  for (float weight : window) {
    pair = std::max({pair, highest + weight, -lowest - weight});
    highest = std::max(highest, weight);
    lowest = std::min(lowest, weight);
    magnitudes += std::abs(weight);
  }
  return std::max(magnitudes / safeMagnitudes, pair / safeRunSum);
}

float bestBlockScale(std::span<const float> block, const CodeGrid &grid, Schema schema) {
  auto [least, most] = std::ranges::minmax(block);
  double reach = std::max(least / grid.lowest, most / grid.highest);
  float best = 1;
  double leastError = HUGE_VAL;
  for (double share : {1.0, 0.96, 0.92, 0.88, 0.84, 1.04}) {
    float scale = legalScale(reach * share, schema);
    float reciprocal = 1 / scale;
    float squares = 0;
    for (float weight : block) {
      float steps = weight * reciprocal;
      float error = roundSteps(std::min(std::max(steps, grid.lowest), grid.highest)) - steps;
      squares += error * error;
    }
    if (double error = double{squares} * scale * scale; error < leastError) {
      leastError = error;
      best = scale;
    }
  }
  return best;
}

} // namespace qc
