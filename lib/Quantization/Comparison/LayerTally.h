// Gathers one layer's errors, and what its codes are given.
#pragma once

#include "ChannelFit.h"
#include "ErrorSums.h"
#include "Matching.h"

#include "qc/Quantization/Comparison.h"

namespace qc {

/// One layer's result for one sample.
struct LayerResults {
  Tensor reference;
  /// Of the quantized model, as real values.
  Tensor anchor;
  Tensor codes; ///< Only where they are rescaled and not the anchor.
  /// What the float layer makes of the quantized model's inputs to it.
  Tensor local;
};

class LayerTally {
public:
  LayerTally(const Match &match, const Graph &quantized);

  bool readsCodes() const { return codesFit_.has_value(); }
  /// Whether it has factors to learn before its figures mean anything.
  bool isFitted() const { return anchorFit_ || codesFit_; }

  /// The anchor in the float model's units, for the layers that read it. `local` is not needed.
  Tensor handOn(const LayerResults &results);
  void learn(const LayerResults &results);
  /// Makes what was learned so far count for little.
  void doubt();
  void measure(const LayerResults &results);

  /// Sets the errors, the range and the histogram.
  void describe(LayerComparison &layer) const;

private:
  void addRounded(const Tensor &values);

  bool areCodesTheAnchor_ = false;
  std::optional<RealRange> range_;
  float step_ = 0;
  std::optional<ChannelFit> anchorFit_, codesFit_;
  ErrorSums whole_, caused_, inherited_;
  Histogram histogram_;
  uint64_t clipped_ = 0;
};

} // namespace qc
