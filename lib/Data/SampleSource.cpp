#include "qc/Data/SampleSource.h"

#include "qc/Data/MemorySamples.h"

namespace qc {
namespace {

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
  auto source = std::make_unique<MemorySamples>();
  for (size_t i = 0; i < samples.size(); ++i)
    source->samples.push_back({concat(i), concat("sample ", i), std::move(samples[i])});
  return source;
}

std::unique_ptr<SampleSource> firstSamples(SampleSource &source, int64_t count) {
  return std::make_unique<FirstSamples>(source, count);
}

} // namespace qc
