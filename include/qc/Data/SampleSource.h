// A stream of model inputs.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

struct Sample {
  /// Distinct within a source and fit for a file name: a file's stem, with the position for a
  /// sample from a stack.
  std::string name;
  /// Where it came from, ready for a message: a quoted path, with the position in a stack.
  std::string origin;
  /// In the order of the graph's inputs, without those that states feed.
  std::vector<Tensor> inputs;
  /// For a model with states, each file is a stream and its samples are the steps.
  bool startsStream = true;
  std::string stream;
};

class SampleSource {
public:
  virtual ~SampleSource() = default;
  /// The next sample, or nothing at the end.
  virtual Result<std::optional<Sample>> next() = 0;
  virtual void rewind() = 0;
  /// How many samples there are as far as is known, for showing progress.
  virtual int64_t expectedCount() const = 0;
};

/// Samples that the caller holds in memory.
std::unique_ptr<SampleSource> samplesFromMemory(std::vector<std::vector<Tensor>> samples);
/// At most `count` samples from the start of `source`, which outlives the result.
std::unique_ptr<SampleSource> firstSamples(SampleSource &source, int64_t count);

} // namespace qc
