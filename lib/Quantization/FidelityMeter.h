// Compares quantized models with one float model, which is compiled once.
#pragma once

#include "OutputParts.h"
#include "qc/Quantization/Fidelity.h"

namespace qc {

class FidelityMeter {
public:
  /// `reference` outlives the result. So does `always`, which if given is the samples of every
  /// measure(). The float model then runs them only once.
  static Result<FidelityMeter> create(const Graph &reference, RunOptions options,
                                      std::span<const Sample> always = {});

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
    /// The float model's goes once all its results are kept.
    std::optional<Runner> runner;
    /// For each part.
    std::vector<std::optional<size_t>> positions;
  };

  FidelityMeter(const Graph &reference, RunOptions options, std::span<const Sample> always);
  Result<Shown> show(Graph graph) const;
  Result<std::vector<Tensor>> referenceResults(const Sample &sample, size_t index);

  const Graph *reference_;
  RunOptions options_;
  std::vector<OutputPart> parts_;
  std::span<const Sample> always_;
  std::optional<Shown> shown_;
  /// The float model's results for the first of `always_`.
  std::vector<std::vector<Tensor>> kept_;
  int64_t keptBytes_ = 0;
};

} // namespace qc
