#include "WeightRounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace qc {
namespace {

constexpr int scaleSteps = 8;

struct Run {
  int64_t first;
  int64_t count;
};

Run runAt(int64_t row, int64_t index, int runLength, int64_t rowLength) {
  int64_t start = index * 2 * runLength;
  return {row + start, std::min<int64_t>(2 * runLength, rowLength - start)};
}

/// The larger of the sum of the positive weights and that of the negative ones' magnitudes.
double loadOf(std::span<const float> run) {
  double sum = 0;
  double magnitudes = 0;
  for (float weight : run) {
    sum += weight;
    magnitudes += std::abs(weight);
  }
  return (magnitudes + std::abs(sum)) / 2;
}

/// The runs that rounding at `scale`, or at a larger one, might leave unsafe.
std::vector<Run> findRiskyRuns(WeightRows rows, int runLength, double scale) {
  std::vector<Run> risky;
  // Rounding adds at most a half to each of the 2 * runLength codes.
  double harmless = (safeRunSum - runLength) * scale;
  for (int64_t row = 0; runLength > 0 && row < std::ssize(rows.weights); row += rows.rowLength)
    for (int64_t i = 0; i * 2 * runLength < rows.rowLength; ++i) {
      Run run = runAt(row, i, runLength, rows.rowLength);
      if (loadOf(rows.weights.subspan(run.first, run.count)) > harmless)
        risky.push_back(run);
    }
  return risky;
}

/// Brings the codes of one sign within the bound, taking each unit where it adds the least error.
void makeSafe(std::span<const float> steps, std::span<float> codes, float sign) {
  float excess = -safeRunSum;
  for (float code : codes)
    excess += std::max(sign * code, 0.0F);
  for (auto units = static_cast<int>(excess); units > 0; --units) {
    size_t cheapest = 0;
    float most = -HUGE_VALF;
    for (size_t i = 0; i < codes.size(); ++i) {
      float surplus = sign * (codes[i] - steps[i]);
      if (sign * codes[i] > 0 && surplus > most) {
        most = surplus;
        cheapest = i;
      }
    }
    codes[cheapest] -= sign;
  }
}

/// One way to round the weights. Codes are held as floats, to keep the loops in vector code.
class Rounding {
public:
  Rounding(WeightRows rows, int runLength, std::span<const Run> risky)
      : rows_(rows), runLength_(runLength), risky_(risky), steps_(rows.weights.size()),
        codes_(rows.weights.size()) {}

  void roundAt(float scale) {
    // Adding and removing this rounds half to even.
    constexpr float rounder = 0x1.8p23F;
    constexpr float largest = largestWeightCode;
    float reciprocal = 1 / scale;
    for (size_t i = 0; i < steps_.size(); ++i) {
      float steps = steps_[i] = rows_.weights[i] * reciprocal;
      codes_[i] = std::min(std::max(steps, -largest), largest) + rounder - rounder;
    }
    for (auto [first, count] : risky_)
      for (float sign : {1.0F, -1.0F})
        makeSafe({&steps_[first], &steps_[first] + count}, {&codes_[first], &codes_[first] + count},
                 sign);
  }

  /// In squared steps. The order of the sum is fixed, so every host picks the same scale.
  double squaredError() const {
    std::array<double, 8> lanes{};
    size_t i = 0;
    auto errorAt = [&](size_t at) { return (codes_[at] - steps_[at]) * (codes_[at] - steps_[at]); };
    for (; i + lanes.size() <= codes_.size(); i += lanes.size())
      for (size_t lane = 0; lane < lanes.size(); ++lane)
        lanes[lane] += errorAt(i + lane);
    for (; i < codes_.size(); ++i)
      lanes[0] += errorAt(i);
    return std::accumulate(lanes.begin(), lanes.end(), 0.0);
  }

  void cancelWindowErrors() {
    for (int64_t row = 0; rows_.window > 1 && row < std::ssize(codes_); row += rows_.rowLength)
      for (int64_t channel = 0; channel < rows_.rowLength / rows_.window; ++channel)
        cancelErrors(row, channel);
  }

  const std::vector<float> &codes() const { return codes_; }

private:
  /// Moves the codes that were nearest to rounding the other way, until one input channel's errors
  /// sum to at most half a step.
  void cancelErrors(int64_t row, int64_t channel) {
    int64_t stride = rows_.rowLength / rows_.window;
    int64_t end = row + rows_.rowLength;
    float excess = 0;
    for (int64_t i = row + channel; i < end; i += stride)
      excess += codes_[i] - steps_[i];
    float sign = excess < 0 ? -1 : 1;
    for (auto units = std::lrint(std::abs(excess)); units > 0; --units) {
      std::optional<int64_t> cheapest;
      float most = -HUGE_VALF;
      for (int64_t i = row + channel; i < end; i += stride) {
        float surplus = sign * (codes_[i] - steps_[i]);
        if (surplus > most && allows(row, i, codes_[i] - sign)) {
          most = surplus;
          cheapest = i;
        }
      }
      if (!cheapest)
        return;
      codes_[*cheapest] -= sign;
    }
  }

  /// Whether the weight at `i` may take `code`. Zeros stay, so that pruned weights remain sparse.
  bool allows(int64_t row, int64_t i, float code) {
    if (steps_[i] == 0 || std::abs(code) > largestWeightCode)
      return false;
    if (runLength_ == 0)
      return true;
    Run run = runAt(row, (i - row) / (2 * runLength_), runLength_, rows_.rowLength);
    float old = std::exchange(codes_[i], code);
    bool isSafe = loadOf(std::span(codes_).subspan(run.first, run.count)) <= safeRunSum;
    codes_[i] = old;
    return isSafe;
  }

  WeightRows rows_;
  int runLength_;
  std::span<const Run> risky_;
  std::vector<float> steps_;
  std::vector<float> codes_;
};

} // namespace

float roundWeights(WeightRows rows, const RoundingRules &rules, std::span<int8_t> codes) {
  float peak = 0;
  for (float weight : rows.weights)
    peak = std::max(peak, std::abs(weight));
  double plain = std::max(static_cast<double>(peak) / largestWeightCode, rules.leastScale);
  std::vector<Run> risky = findRiskyRuns(rows, rules.runLength, plain);
  double safe = plain;
  for (auto [first, count] : risky)
    safe = std::max(safe, loadOf(rows.weights.subspan(first, count)) / safeRunSum);

  Rounding rounding(rows, rules.runLength, risky);
  float best = legalScale(plain, rules.schema);
  double least = HUGE_VAL;
  for (int step = 0; safe > plain && step <= scaleSteps; ++step) {
    float scale = legalScale(plain + (safe - plain) * step / scaleSteps, rules.schema);
    rounding.roundAt(scale);
    double error = rounding.squaredError() * scale * scale;
    if (error < least) {
      least = error;
      best = scale;
    }
  }
  rounding.roundAt(best);
  rounding.cancelWindowErrors();
  std::ranges::transform(rounding.codes(), codes.begin(),
                         [](float code) { return static_cast<int8_t>(code); });
  return best;
}

} // namespace qc
