// Times a model for qc-run --bench.
#pragma once

#include "Common/Tool.h"

namespace qc::tools {

/// Floats in -1..1 and zeros of other kinds, the same every time. A free batch is taken as 1.
Result<std::vector<Tensor>> generateInputs(const Graph &graph,
                                           const std::vector<StatePair> &states);

/// Runs for about a second, or two with --per-kernel, and adds the times to the report.
Status benchmark(const RunRequest &request, Runner &runner, std::span<const Tensor> inputs,
                 Job &job);

} // namespace qc::tools
