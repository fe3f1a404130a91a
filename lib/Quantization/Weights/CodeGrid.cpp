#include "Weights/CodeGrid.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace qc {
namespace {

/// The weights of one sign in one lane of a run. Taking an excess from them costs `stiffness` times
/// its square.
struct Load {
  double sum;
  double stiffness;
};

void addLoads(std::span<const float> run, std::span<const float> importance, float unit,
              float harmless, std::vector<Load> &loads) {
  for (size_t lane = 0; lane < std::min<size_t>(run.size(), 4); lane += 2) {
    std::array<float, 2> sums{}, squares{};
    for (size_t pair = lane; pair < run.size(); pair += 4)
      for (size_t k = pair; k < std::min(pair + 2, run.size()); ++k) {
        float positive = std::max(run[k] * unit, 0.0F), negative = std::max(-run[k] * unit, 0.0F);
        sums = {sums[0] + positive, sums[1] + negative};
        squares = {squares[0] + positive * positive * importance[k],
                   squares[1] + negative * negative * importance[k]};
      }
    for (int sign : {0, 1})
      if (sums[sign] > harmless)
        loads.push_back({sums[sign], squares[sign] / (sums[sign] * sums[sign])});
  }
}

} // namespace

double bestScale(std::span<const float> rows, std::span<const float> importance,
                 const CodeGrid &grid) {
  float peak = 0;
  for (float weight : rows)
    peak = std::max(peak, std::abs(weight));
  double plain = double{peak} / grid.highest;
  if (grid.runLength == 0 || !std::isnormal(1 / peak))
    return plain;

  // From here on the largest weight is 1.
  int64_t depth = std::ssize(importance);
  std::vector<Load> loads;
  for (size_t row = 0; row < rows.size(); row += depth)
    for (int64_t first = 0, end = 0; first < depth; first = end) {
      end = grid.endOfRun(first, depth);
      addLoads(rows.subspan(row + first, end - first), importance.subspan(first), 1 / peak, 1,
               loads);
    }
  double rounding = std::accumulate(importance.begin(), importance.end(), 0.0) *
                    static_cast<double>(rows.size()) / static_cast<double>(12 * depth);

  // The error is a convex quadratic wherever the same runs are too large, and each of these steps
  // goes to that quadratic's least, which drops some of them.
  double scale = 1.0 / grid.highest;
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
  return scale * peak;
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
