#include "Tuning/SampleSplit.h"

#include "qc/Support/Arithmetic.h"

#include <algorithm>

namespace qc {
namespace {

constexpr int64_t mostBytes = int64_t{1} << 28;
constexpr int64_t setAsideShare = 5;
/// At least this many streams are studied, if there are that many.
constexpr int64_t leastStreams = 3;

/// How many runs take a few seconds.
int64_t affordable(double runCost, int64_t least, int64_t most) {
  constexpr double budget = 1.4e11;
  return static_cast<int64_t>(std::clamp<double>(budget / (runCost + 1), least, most));
}

} // namespace

void SampleKeeper::offer(const Sample &sample) {
  stepsOfStream_ = sample.startsStream ? 1 : stepsOfStream_ + 1;
  if (std::ssize(samples) >= most_ || bytes_ > mostBytes || stepsOfStream_ > mostOfStream_)
    return;
  samples.push_back(sample);
  for (const Tensor &input : sample.inputs)
    bytes_ += std::ssize(input.bytes());
}

SampleSplit::SampleSplit(SampleSource &source, double runCost, bool hasStates)
    : source_(source), hasStates_(hasStates),
      mostStudied_(affordable(1.5 * runCost, 12, hasStates ? 1024 : 96)),
      mostSetAside_(affordable(runCost, 16, hasStates ? 8192 : 256)),
      setAsideStride_(setAsideShare), studied_(mostStudied_, ceilDiv(mostStudied_, leastStreams)),
      setAside_(mostSetAside_, mostSetAside_),
      firstStream_(hasStates ? mostSetAside_ : 0, mostSetAside_) {
  // Names often sort like with like, so both kinds are spread over the whole source.
  if (!hasStates) {
    setAsideStride_ = std::max(setAsideShare, source.expectedCount() / mostSetAside_);
    int64_t fitted = source.expectedCount() - source.expectedCount() / setAsideStride_;
    studiedStride_ = std::max<int64_t>(fitted / mostStudied_, 1);
  }
}

Result<std::optional<Sample>> SampleSplit::next() {
  std::optional<Sample> sample = QC_TRY(source_.next());
  if (!sample)
    return sample;
  // Without states, the rows of a stack are as separate as files are.
  bool starts = sample->startsStream |= !hasStates_ || stream_ < 0;
  stream_ += starts;
  bool isAside = stream_ % setAsideStride_ == 1;
  fittedStream_ += starts && !isAside;
  if (stream_ == 0)
    firstStream_.offer(*sample);
  if (isAside)
    setAside_.offer(*sample);
  else if (fittedStream_ % studiedStride_ == 0)
    studied_.offer(*sample);
  std::scoped_lock lock(mutex_);
  isSetAside_.push_back(isAside);
  return sample;
}

MemorySamples SampleSplit::checked() const {
  constexpr int64_t enough = 4;
  MemorySamples checked;
  checked.samples = setAside_.samples;
  const SampleKeeper &others =
      firstStream_.expectedCount() > studied_.expectedCount() ? firstStream_ : studied_;
  if (checked.expectedCount() < enough)
    std::ranges::copy(others.samples, std::back_inserter(checked.samples));
  return checked;
}

bool SampleSplit::isSetAside(int64_t index) const {
  std::scoped_lock lock(mutex_);
  return isSetAside_[index];
}

} // namespace qc
