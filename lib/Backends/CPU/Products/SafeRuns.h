// Proves that narrow sums cannot overflow for any input, and takes out the weights that stand in
// the way.
#pragma once

#include "PanelFormat.h"

#include <optional>
#include <span>
#include <vector>

namespace qc::cpu {

/// One segment of one panel, as a sequence of steps. In each step, each narrow lane gets two
/// neighbouring weights.
class SafeRuns {
public:
  /// No input is further from zero than `largestInput`.
  SafeRuns(const PanelFormat &format, int64_t columns, int64_t largestInput);

  struct Correction {
    int64_t step;
    std::vector<int32_t> weights;
  };

  struct Extracts {
    /// If the format has them, one for each narrow lane of each run.
    std::vector<int32_t> multipliers;
    std::vector<Correction> corrections;
  };

  /// Afterwards every run of `weights` is safe. Each correction is safe as a run of its own. They
  /// and the multipliers make up for what was taken out.
  Extracts makeSafe(std::span<int32_t> weights);

private:
  void sumLanes(std::span<const int32_t> run);
  std::pair<int32_t, int32_t> excessOfLane(int64_t lane) const;
  std::vector<int32_t> extractMultipliers(std::span<int32_t> run);
  std::pair<int32_t, int32_t> excessOf(int32_t positive, int32_t negative) const;
  std::optional<int64_t> findWorstStep(std::span<const int32_t> run);
  std::vector<int32_t> takeSafePart(std::span<int32_t> step,
                                    std::span<const int32_t> multipliers) const;

  bool isBytePairs_;
  bool hasMultipliers_;
  int64_t runLength_;
  int64_t stepSize_;
  /// For the magnitudes in a lane: of each sign with byte pairs, and of both with words.
  int32_t limit_;
  /// The sums of the positive parts and of the negative parts, for each of a lane's two weights.
  std::vector<int32_t> positive_, negative_;
};

/// Whether a depthwise window's products with any bytes can be summed as one run in 16 bits, in
/// pairs of any two taps. The lane starts from its lowest possible sum, negated, and may wrap.
bool isSafeWindow(std::span<const int32_t> weights);

} // namespace qc::cpu
