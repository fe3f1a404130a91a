// Gathers one tensor's statistics from where a backend keeps it.
#pragma once

#include "qc/Backends/Backend.h"
#include "qc/Quantization/Profile.h"

namespace qc {

inline int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
}

/// Makes `into` what one run over the samples of both would have given.
Status mergeTensor(TensorProfile &into, const TensorProfile &from);

class TensorStatistics {
public:
  /// Every view has the same extent along `channelAxis`.
  explicit TensorStatistics(std::optional<int> channelAxis) : channelAxis_(channelAxis) {}

  void add(const TensorView &view);
  /// Leaves the histogram as it is.
  void addToChannels(const TensorView &view);
  TensorProfile finish() &&;

private:
  RealRange wholeRange() const;

  std::optional<int> channelAxis_;
  /// For each channel, or one entry if there is no channel axis. min > max until a value comes.
  std::vector<float> mins_, maxes_;
  std::vector<int64_t> sums_;
  uint64_t valuesPerChannel_ = 0;
  Histogram histogram_;
};

} // namespace qc
