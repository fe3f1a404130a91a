// Promotes products until the outputs are measured to be good enough.
#pragma once

#include "FidelityMeter.h"
#include "Tuning/Tuner.h"

namespace qc {

/// The cheapest model found whose every output has `floor` dB on `samples`, with that fidelity in
/// its summary. An error names the output that cannot have it.
Result<QuantizedModel> searchForFloor(Tuner &tuner, FidelityMeter &meter, SampleSource &samples,
                                      double floor, const QuantizeOptions &options,
                                      const Progress &progress);

} // namespace qc
