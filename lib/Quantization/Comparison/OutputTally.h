// Follows two models' outputs from sample to sample.
#pragma once

#include "ErrorSums.h"

#include "qc/Quantization/Comparison.h"

namespace qc {

class OutputTally {
public:
  /// Checks the masks and the labels against the graph. Both arguments outlive the result.
  static Result<OutputTally> create(const Graph &graph, const CompareOptions &options);

  /// `right` and `ours` start with the graph's outputs.
  Status add(const Sample &sample, std::span<const Tensor> right, std::span<const Tensor> ours);
  /// Has no layers.
  Comparison finish(const std::vector<OutputFidelity> &fidelities) const;

private:
  struct Track {
    OutputComparison figures;
    std::optional<size_t> mask; ///< A position among a sample's inputs.
    ErrorSums sums;
    std::vector<ErrorSums> byStretch;
  };

  explicit OutputTally(const CompareOptions &options) : options_(&options) {}
  Status addOutput(Track &track, const Sample &sample, const Tensor &right,
                   const Tensor &ours) const;
  Status score(const Sample &sample, const Tensor &right, const Tensor &ours);
  void advance(bool startsStream);

  const CompareOptions *options_;
  std::vector<Track> tracks_;
  size_t scoredOutput_ = 0;
  Comparison::TopOne topOne_;
  int64_t sampleCount_ = 0;
  int64_t step_ = -1;
  int64_t lastStep_ = 0;
  int64_t stepsPerStretch_ = 1;
};

} // namespace qc
