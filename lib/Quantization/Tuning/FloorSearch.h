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

/// An error names the output that is below `floor`, and gives `cause`.
Status checkFloor(const QuantizedModel &model, double floor, std::string_view cause);

} // namespace qc
