// The loop over samples that profiling and measuring share.
#pragma once

#include "qc/Backends/Runner.h"
#include "qc/Data/SampleSource.h"
#include "qc/Support/Progress.h"

namespace qc {

/// Calls `visit(inputs)`, which returns a Status, from the first sample on. Gives their number.
/// `runners` are reset at the start of each stream.
template <typename Visit>
Result<int64_t> forEachSample(SampleSource &samples, std::initializer_list<Runner *> runners,
                              std::string_view stage, const Progress &progress, Visit visit) {
  samples.rewind();
  int64_t count = 0;
  while (std::optional<Sample> sample = QC_TRY(samples.next())) {
    if (sample->startsStream)
      std::ranges::for_each(runners, &Runner::reset);
    QC_TRY(visit(sample->inputs).within(sample->origin));
    ++count;
    if (progress)
      progress(stage, count, samples.expectedCount());
  }
  if (count == 0)
    return invalidInput("there are no samples");
  return count;
}

} // namespace qc
