// Quantized models whose inputs and outputs hold codes or pixels (docs/deployment.md).
#pragma once

#include "qc/Quantization/Quantizer.h"

namespace qc {

/// Whether QuantizeOptions::ioTypes fits the graph.
Status checkIoTypes(const Graph &graph, const QuantizeOptions &options);

/// Gives a quantized graph's inputs and outputs the types that QuantizeOptions::ioTypes names.
/// `profile` has their ranges.
Result<Graph> applyIoTypes(Graph graph, const Profile &profile, const QuantizeOptions &options);

/// Turns a sample for `floatGraph` into one for `quantized`, whose inputs may take codes or pixels.
/// The inputs that `states` feed are left out on both sides.
Result<std::vector<Tensor>> adaptInputs(const Graph &floatGraph, const Graph &quantized,
                                        std::span<const Tensor> inputs,
                                        std::span<const StatePair> states = {});

} // namespace qc
