// Measures how closely a quantized model follows the float one.
#pragma once

#include "qc/Backends/Runner.h"
#include "qc/Data/SampleSource.h"
#include "qc/Support/Progress.h"

namespace qc {

struct OutputFidelity {
  std::string name;
  /// 10 log10(sum of the reference squared / sum of the error squared) over all samples, in dB.
  /// Infinity if there is no error, and minus infinity if only one side is finite somewhere or the
  /// reference is all zeros. Never NaN.
  double sqnr;
  /// What QuantizeOptions::minSqnr judges: the same ratio for the output's worst part, with the
  /// part's variation in the place of its energy (docs/accuracy.md).
  double judgedSqnr;
  /// The name of that part's tensor.
  std::string worstPart;
  /// What judgedSqnr is unlikely to fall below on other samples, given how few these are and how
  /// much their errors differ.
  double assuredSqnr;
};

/// One entry for each output, in order. The graphs have the same inputs and outputs. Rewinds
/// `samples` first; having none is an error.
Result<std::vector<OutputFidelity>> measureFidelity(const Graph &reference, const Graph &quantized,
                                                    SampleSource &samples,
                                                    const RunOptions &options = {},
                                                    const Progress &progress = {});

} // namespace qc
