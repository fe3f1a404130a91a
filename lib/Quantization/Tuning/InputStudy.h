// What rounding and clipping one factor of a product would do to the outputs.
#pragma once

#include "qc/Graph/Attributes.h"
#include "qc/Quantization/Parameters.h"

#include <algorithm>
#include <array>
#include <span>

namespace qc {

/// Errors are in the units of the gradients, squared, and summed over samples.
class InputStudy {
public:
  /// `whole` holds the tensor's values.
  explicit InputStudy(RealRange whole) : ends_{whole.min, whole.max} {}

  /// One sample's values and their gradients. Rows of `rowLength` could each have a scale.
  void add(std::span<const float> values, std::span<const float> gradients, int64_t rowLength);
  void merge(const InputStudy &other);

  /// The error for each unit of variance that rounding adds to the values other than zero.
  /// Equal values round alike, so their errors may add up instead of averaging out.
  double gain() const { return std::max(gain_, measuredGain_); }
  /// For 8-bit codes with a scale for each row: the best offset, and the error with one.
  int32_t bestRowOffset() const;
  double rowScaledError(int32_t offset) const;
  /// The range of 8-bit codes for which rounding and clipping cost least together.
  RealRange bestRange() const;

private:
  static constexpr int stepCount = 32;
  static constexpr int firstStep = 4;
  /// What follows a Relu or a GELU lies mostly above zero.
  static constexpr std::array rowOffsets = {0, -48, -80, -104, -118, -127};

  void addClipping(std::span<const float> values, std::span<const float> gradients);

  std::array<float, 2> ends_;
  int64_t sampleCount_ = 0;
  /// If errors were unrelated, and as rounding was seen to go.
  double gain_ = 0;
  double measuredGain_ = 0;
  std::array<double, rowOffsets.size()> rowScaledErrors_{};
  /// For each end, the error of clipping it at so many of stepCount steps.
  std::array<std::array<double, stepCount + 1>, 2> clippingErrors_{};
};

/// What rounding attention's `weights` to 8 bits does to the outputs in one sample.
double errorOfAttentionWeights(std::span<const float> weights, std::span<const float> gradients,
                               int64_t rowLength);

} // namespace qc
