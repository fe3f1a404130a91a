// Keeps a few of the samples that pass: some to study, and others to check the result on.
#pragma once

#include "qc/Data/MemorySamples.h"

#include <mutex>

namespace qc {

/// Keeps the first of the samples that it is offered.
class SampleKeeper final : public MemorySamples {
public:
  /// It takes no more than `most`, and no more than fit a fixed share of memory.
  SampleKeeper(int64_t most, int64_t mostOfStream) : most_(most), mostOfStream_(mostOfStream) {}

  /// Streams are cut short, and never lose a step in between.
  void offer(const Sample &sample);

private:
  int64_t most_;
  int64_t mostOfStream_;
  int64_t bytes_ = 0;
  int64_t stepsOfStream_ = 0;
};

/// Passes a source's samples on, once. About one stream in five is set aside, and each sample of a
/// model without states is a stream.
class SampleSplit final : public SampleSource {
public:
  /// The costlier one run of the model is, in multiply-adds, the fewer samples are kept.
  SampleSplit(SampleSource &source, double runCost, bool hasStates);

  Result<std::optional<Sample>> next() override;
  void rewind() override { source_.rewind(); }
  int64_t expectedCount() const override { return source_.expectedCount(); }

  /// For a sample that has passed. It may be asked from any thread.
  bool isSetAside(int64_t index) const;

  MemorySamples &studied() { return studied_; }
  int64_t setAsideCount() const { return setAside_.expectedCount(); }
  /// Those set aside. A very few may be unlike the rest, so others then join them.
  MemorySamples checked() const;

private:
  SampleSource &source_;
  bool hasStates_;
  int64_t mostStudied_;
  int64_t mostSetAside_;
  int64_t studiedStride_ = 1;
  int64_t setAsideStride_;
  SampleKeeper studied_;
  SampleKeeper setAside_;
  /// Of a model with states. Errors may build up along it, so it is kept for as long as a check can
  /// run.
  SampleKeeper firstStream_;
  int64_t stream_ = -1;
  int64_t fittedStream_ = -1;
  mutable std::mutex mutex_;
  std::vector<bool> isSetAside_;
};

} // namespace qc
