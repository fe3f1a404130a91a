#include "SafeRuns.h"

#include <algorithm>
#include <numeric>

namespace qc::cpu {
namespace {

/// Inputs of 255 against the like-signed weights of a lane and 0 against the others are the worst,
/// and 255 * 128 is the most that fits 16 bits.
constexpr int32_t bytePairLimit = 128;

int32_t asWord(int32_t weight) { return std::clamp<int32_t>(weight, INT16_MIN, INT16_MAX); }

} // namespace

SafeRuns::SafeRuns(const PanelFormat &format, int64_t columns, int64_t largestInput)
    : isBytePairs_(format.method == DotMethod::BytePairs), hasMultipliers_(format.hasMultipliers),
      runLength_(format.runLength), stepSize_(columns * format.weightsPerStep()),
      limit_(isBytePairs_ ? bytePairLimit : INT32_MAX / std::max<int64_t>(largestInput, 1)),
      positive_(stepSize_), negative_(stepSize_) {}

SafeRuns::Extracts SafeRuns::makeSafe(std::span<int32_t> weights) {
  Extracts extracts;
  std::vector<int32_t> multipliers;
  int64_t steps = std::ssize(weights) / stepSize_;
  auto correct = [&](int64_t step) {
    extracts.corrections.push_back(
        {step, takeSafePart(weights.subspan(step * stepSize_, stepSize_), multipliers)});
  };
  // A 16-bit code less its offset may need 17 bits.
  for (size_t i = 0; !isBytePairs_ && i < weights.size(); ++i)
    while (weights[i] != asWord(weights[i]))
      correct(i / stepSize_);
  for (int64_t first = 0; runLength_ > 0 && first < steps; first += runLength_) {
    auto run = weights.subspan(first * stepSize_, std::min(runLength_, steps - first) * stepSize_);
    if (hasMultipliers_)
      multipliers = extractMultipliers(run);
    extracts.multipliers.insert(extracts.multipliers.end(), multipliers.begin(), multipliers.end());
    while (std::optional<int64_t> step = findWorstStep(run))
      correct(first + *step);
  }
  return extracts;
}

/// Divides each lane by its weights' common factor, if that is what makes it safe.
std::vector<int32_t> SafeRuns::extractMultipliers(std::span<int32_t> run) {
  sumLanes(run);
  std::vector<int32_t> multipliers(stepSize_ / 2, 1);
  for (int64_t lane = 0; lane < std::ssize(multipliers); ++lane) {
    auto [over, under] = excessOfLane(lane);
    if (over + under == 0)
      continue;
    int32_t factor = 0;
    for (size_t i = 2 * lane; i < run.size() && factor != 1; i += stepSize_)
      for (int32_t weight : run.subspan(i, 2))
        factor = factor != 0 && weight % factor == 0 ? factor : std::gcd(factor, weight);
    if (limit_ + std::max(over, under) > factor * limit_)
      continue;
    multipliers[lane] = factor;
    for (size_t i = 2 * lane; i < run.size(); i += stepSize_)
      for (int32_t &weight : run.subspan(i, 2))
        weight /= factor;
  }
  return multipliers;
}

/// By how much a lane's positive weights, and its negative ones, are too large.
std::pair<int32_t, int32_t> SafeRuns::excessOf(int32_t positive, int32_t negative) const {
  if (isBytePairs_)
    return {std::max(positive - limit_, 0), std::max(negative - limit_, 0)};
  int32_t excess = std::max(positive + negative - limit_, 0);
  return {excess, excess};
}

void SafeRuns::sumLanes(std::span<const int32_t> run) {
  std::ranges::fill(positive_, 0);
  std::ranges::fill(negative_, 0);
  const int64_t size = stepSize_;
  int32_t *positive = positive_.data();
  int32_t *negative = negative_.data();
  for (const int32_t *step = run.data(); step != run.data() + run.size(); step += size)
    for (int64_t i = 0; i < size; ++i) {
      positive[i] += std::max(step[i], 0);
      negative[i] += std::max(-step[i], 0);
    }
}

std::pair<int32_t, int32_t> SafeRuns::excessOfLane(int64_t lane) const {
  return excessOf(positive_[2 * lane] + positive_[2 * lane + 1],
                  negative_[2 * lane] + negative_[2 * lane + 1]);
}

/// The step whose removal helps the run most, unless it is safe.
std::optional<int64_t> SafeRuns::findWorstStep(std::span<const int32_t> run) {
  sumLanes(run);
  const int64_t size = stepSize_;
  std::vector<int64_t> relief;
  for (int64_t i = 0; i < size; i += 2) {
    auto [over, under] = excessOfLane(i / 2);
    if (over + int64_t{under} == 0)
      continue;
    relief.resize(run.size() / size);
    for (size_t step = 0; step < relief.size(); ++step) {
      int32_t a = run[step * size + i];
      int32_t b = run[step * size + i + 1];
      relief[step] += std::min(over, std::max(a, 0) + std::max(b, 0)) +
                      std::min(under, std::max(-a, 0) + std::max(-b, 0));
    }
  }
  if (relief.empty())
    return std::nullopt;
  return std::ranges::max_element(relief) - relief.begin();
}

/// A correction costs the same however many lanes it serves, so it takes all that it can. It has
/// no multipliers, and lanes that do are safe already.
std::vector<int32_t> SafeRuns::takeSafePart(std::span<int32_t> step,
                                            std::span<const int32_t> multipliers) const {
  std::vector<int32_t> taken(step.size());
  for (size_t i = 0; i < step.size(); i += 2) {
    if (!multipliers.empty() && multipliers[i / 2] != 1)
      continue;
    int32_t a = asWord(step[i]);
    int32_t b = asWord(step[i + 1]);
    if (excessOf(std::max(a, 0) + std::max(b, 0), std::max(-a, 0) + std::max(-b, 0)) !=
        std::pair(0, 0))
      b = 0;
    step[i] -= taken[i] = a;
    step[i + 1] -= taken[i + 1] = b;
  }
  return taken;
}

bool isSafeWindow(std::span<const int32_t> weights) {
  int64_t magnitudes = 0, highest = 0, lowest = 0;
  for (int64_t weight : weights) {
    if (weight > INT8_MAX || highest + weight > bytePairLimit || lowest + weight < -bytePairLimit)
      return false;
    highest = std::max(highest, weight);
    lowest = std::min(lowest, weight);
    magnitudes += std::abs(weight);
  }
  return magnitudes * UINT8_MAX <= UINT16_MAX;
}

} // namespace qc::cpu
