// Measures how much each product's errors would move the outputs.
//
// Random signs at the outputs are taken back through the model. The mean square of the gradient
// that arrives at a value is then the error at the outputs for each unit of error there. That is
// one backward pass for each sample, however many products there are.
#pragma once

#include "Tuning/Equalization.h"
#include "Tuning/Seeds.h"
#include "qc/Backends/Runner.h"
#include "qc/Data/MemorySamples.h"
#include "qc/Support/Progress.h"

namespace qc {

/// An error here is the sum over the outputs' parts of their squared error over their variation.
/// Gains are for each unit of variance in the equalized graph.
struct Sensitivity {
  /// Of the factors that a gradient reached, by their position.
  std::map<size_t, double> factorGains;
  /// Of each output channel. May be empty.
  std::vector<double> resultGains;
  /// Of 8-bit codes: with a scale for each row of factor 0, and for attention's weights.
  double rowScaledError = 0;
  double attentionError = 0;
  /// The best offset for those rows.
  int32_t rowOffset = 0;
};

/// Tensors have their names in the equalized graph.
struct Study {
  std::vector<Sensitivity> sites;
  /// How many parts an error is summed over.
  size_t partCount = 0;
  /// Of the scaled tensors.
  std::map<std::string, Histogram> histograms;
  /// What a tensor's codes should cover for the outputs' sake.
  std::map<std::string, RealRange> neededRanges;
};

struct StudyRequest {
  const Graph &graph;
  std::span<const Site> sites;
  const Profile &profile;
  const Equalized &equalized;
  const Seeds &seeds;
};

Result<Study> study(const StudyRequest &request, MemorySamples &samples, RunOptions options,
                    const Progress &progress);

} // namespace qc
