// Says which sample a run failed on.
#pragma once

#include "qc/Data/SampleSource.h"

namespace qc {

/// Puts the sample's origin in front of the message, unless the machine or its device is at fault.
template <typename T>
Result<T> onSample(const Sample &sample, Result<T> result) {
  if (result || sample.origin.empty() || result.error().kind == ErrorKind::System)
    return result;
  return result.error().within(sample.origin);
}

} // namespace qc
