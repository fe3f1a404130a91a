// The parts of a comparison that look inside the models. Each fills in its share of `layers`, which
// has an entry for each match.
#pragma once

#include "Matching.h"

#include "qc/Quantization/Comparison.h"

namespace qc {

struct MatchedModels {
  const Graph &reference;
  const Graph &quantized;
  std::vector<Match> matches;
  RunOptions run;
};

/// Names, members, precisions and times.
Status describeLayers(const MatchedModels &models, SampleSource &samples,
                      std::span<LayerComparison> layers);

/// Errors, ranges and histograms.
Status measureLayers(const MatchedModels &models, SampleSource &samples,
                     std::span<LayerComparison> layers, const Progress &progress);

} // namespace qc
