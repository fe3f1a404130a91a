#include "qc/Data/SampleSource.h"

namespace qc {
namespace {

class MemorySamples final : public SampleSource {
public:
  explicit MemorySamples(std::vector<std::vector<Tensor>> samples) : samples_(std::move(samples)) {}

  Result<std::optional<Sample>> next() override {
    if (position_ == samples_.size())
      return std::optional<Sample>();
    size_t position = position_++;
    return std::optional(Sample{concat(position), concat("sample ", position), samples_[position]});
  }
  void rewind() override { position_ = 0; }
  int64_t expectedCount() const override { return std::ssize(samples_); }

private:
  std::vector<std::vector<Tensor>> samples_;
  size_t position_ = 0;
};

class FirstSamples final : public SampleSource {
public:
  FirstSamples(SampleSource &source, int64_t count) : source_(source), count_(count) {
    source_.rewind();
  }

  Result<std::optional<Sample>> next() override {
    if (taken_ >= count_)
      return std::optional<Sample>();
    ++taken_;
    return source_.next();
  }
  void rewind() override {
    taken_ = 0;
    source_.rewind();
  }
  int64_t expectedCount() const override { return std::min(count_, source_.expectedCount()); }

private:
  SampleSource &source_;
  int64_t count_;
  int64_t taken_ = 0;
};

} // namespace

std::unique_ptr<SampleSource> samplesFromMemory(std::vector<std::vector<Tensor>> samples) {
  return std::make_unique<MemorySamples>(std::move(samples));
}

std::unique_ptr<SampleSource> firstSamples(SampleSource &source, int64_t count) {
  return std::make_unique<FirstSamples>(source, count);
}

} // namespace qc
