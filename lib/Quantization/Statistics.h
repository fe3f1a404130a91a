// Gathers one tensor's statistics from where a backend keeps it.
#pragma once

#include "qc/Backends/Backend.h"
#include "qc/Quantization/Profile.h"

namespace qc {

class TensorStatistics {
public:
  /// Every view has the same extent along `channelAxis`.
  explicit TensorStatistics(std::optional<int> channelAxis) : channelAxis_(channelAxis) {}

  void add(const TensorView &view);
  TensorProfile finish() &&;

private:
  void addToChannels(const TensorView &view);
  RealRange wholeRange() const;

  std::optional<int> channelAxis_;
  /// For each channel, or one entry if there is no channel axis. min > max until a value comes.
  std::vector<float> mins_, maxes_;
  std::vector<int64_t> sums_;
  uint64_t valuesPerChannel_ = 0;
  Histogram histogram_;
};

} // namespace qc
