// Learns by least squares how a tensor with rescaled channels relates to the original.
#pragma once

#include "qc/Quantization/Parameters.h"

namespace qc {

/// All tensors are float32, and the two of a pair have one shape.
class ChannelFit {
public:
  /// `limits` are where the rescaled values saturate, if they do. Those that have tell nothing.
  ChannelFit(int axis, std::optional<RealRange> limits) : axis_(axis), limits_(limits) {}

  void add(const Tensor &original, const Tensor &rescaled, double weight);
  /// Multiplies the weight of all that was added.
  void fade(double factor);

  Tensor toOriginal(const Tensor &rescaled) const { return predict(rescaled, 1); }
  Tensor toRescaled(const Tensor &original) const { return predict(original, 0); }

private:
  /// Side 0 is the original.
  struct Sums {
    double count = 0;
    double values[2] = {};
    double squares[2] = {};
    double products = 0;

    void add(const Sums &more, double weight);
  };

  Tensor predict(const Tensor &known, int side) const;

  int axis_;
  std::optional<RealRange> limits_;
  std::vector<Sums> channels_;
};

} // namespace qc
