// Samples that are replayed from memory.
#pragma once

#include "qc/Data/SampleSource.h"

namespace qc {

class MemorySamples : public SampleSource {
public:
  Result<std::optional<Sample>> next() override {
    return position_ < samples.size() ? std::optional(samples[position_++]) : std::nullopt;
  }
  void rewind() override { position_ = 0; }
  int64_t expectedCount() const override { return std::ssize(samples); }

  std::vector<Sample> samples;

private:
  size_t position_ = 0;
};

} // namespace qc
