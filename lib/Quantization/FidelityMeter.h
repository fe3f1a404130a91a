// Compares quantized models with one float model, which is compiled once.
#pragma once

#include "OutputParts.h"
#include "qc/Quantization/Fidelity.h"

namespace qc {

class FidelityMeter {
public:
  /// `reference` outlives the result.
  static Result<FidelityMeter> create(const Graph &reference, RunOptions options);

  /// Gets each sample with both models' results, which start with their outputs.
  using Watcher = std::function<Status(const Sample &, std::span<const Tensor> right,
                                       std::span<const Tensor> ours)>;

  /// See measureFidelity().
  Result<std::vector<OutputFidelity>> measure(const Graph &quantized, SampleSource &samples,
                                              const Progress &progress,
                                              const Watcher &watcher = {});

private:
  /// A graph with the parts that it has among its outputs.
  struct Shown {
    Runner runner;
    /// For each part.
    std::vector<std::optional<size_t>> positions;
  };

  FidelityMeter(const Graph &reference, RunOptions options);
  Result<Shown> show(Graph graph) const;

  const Graph *reference_;
  RunOptions options_;
  std::vector<OutputPart> parts_;
  std::optional<Shown> shown_;
};

} // namespace qc
