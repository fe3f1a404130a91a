// Chooses how to rescale a tensor's channels so that one scale suits them all.
#pragma once

#include "Weights/InputMoments.h"
#include "qc/Quantization/Profile.h"

namespace qc {

/// How far each channel reached in the sample where it reached furthest, and in the next such.
struct ChannelPeaks {
  std::vector<RealRange> first;
  std::vector<RealRange> second;
  int64_t sampleCount = 0;
  double valuesPerChannel = 0;

  void add(const TensorView &view, int axis);
};

/// What samples tell of a tensor's channels beyond its profile. Either part may be empty.
struct ChannelEvidence {
  ChannelPeaks peaks;
  std::vector<double> variances;
};

/// A tensor, and the weights that multiply it.
struct ChannelFacts {
  const TensorProfile &tensor;
  ChannelEvidence evidence;
  /// The sum of the squares of the weights that meet each channel.
  std::vector<double> weightEnergies;
  /// How many weights of a row meet one channel. 0 if each row meets one channel only, since its
  /// own scale then absorbs any factor.
  int64_t window;
  Schema schema;
};

struct ChannelFactors {
  ChannelScaling scaling;
  /// Covers the scaled channels, with room for what other samples may bring.
  RealRange range;
  /// How much of the range is such room, as a factor.
  float margin;
  /// By what factor the products' squared error is expected to fall.
  double gain;
};

ChannelFactors chooseChannelFactors(const ChannelFacts &facts, bool shifts);

/// What `channels` cover together after `scaling`, with zero.
RealRange scaledRange(std::span<const RealRange> channels, const ChannelScaling &scaling);

} // namespace qc
