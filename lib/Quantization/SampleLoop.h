// The loop over samples that profiling and measuring share.
#pragma once

#include "qc/Backends/Runner.h"
#include "qc/Data/SampleErrors.h"
#include "qc/Support/Progress.h"

#include <atomic>
#include <deque>
#include <future>

namespace qc {

/// Reads a source from its start on another thread, a few megabytes ahead of the caller. Nothing
/// else may use the source meanwhile.
class ReadAhead {
public:
  explicit ReadAhead(SampleSource &source);
  /// Waits for at most the sample that is being read.
  ~ReadAhead() { isAbandoned_ = true; }

  Result<std::optional<Sample>> next();
  int64_t expectedCount() const { return expectedCount_; }

private:
  using Batch = std::deque<Result<std::optional<Sample>>>;

  void readMore();

  SampleSource &source_;
  int64_t expectedCount_ = 0;
  size_t batchSize_ = 1;
  Batch ready_;
  std::atomic<bool> isAbandoned_ = false;
  std::future<Batch> coming_;
};

/// `graph` for just the sizes that `samples` give to the free dimensions of `model`, so that one
/// compile serves them all. A stream's sizes are not known ahead, and leave it as it is.
Graph boundForSamples(Graph graph, const Graph &model, std::span<const Sample> samples);

/// Calls `visit(sample)`, or else `visit(sample.inputs)`, which returns a Status, from the first
/// sample on. Gives their number. `runners` are reset at the start of each stream.
template <typename Visit>
Result<int64_t> forEachSample(SampleSource &source, std::initializer_list<Runner *> runners,
                              std::string_view stage, const Progress &progress, Visit visit) {
  ReadAhead samples(source);
  QC_TRY(reportProgress(progress, stage, 0, samples.expectedCount()));
  int64_t count = 0;
  while (std::optional<Sample> sample = QC_TRY(samples.next())) {
    if (sample->startsStream)
      std::ranges::for_each(runners, &Runner::reset);
    if constexpr (std::is_invocable_v<Visit, std::span<const Tensor>>)
      QC_TRY(onSample(*sample, visit(sample->inputs)));
    else
      QC_TRY(onSample(*sample, visit(*sample)));
    QC_TRY(reportProgress(progress, stage, ++count, samples.expectedCount()));
  }
  if (count == 0)
    return invalidInput("there are no samples");
  return count;
}

} // namespace qc
