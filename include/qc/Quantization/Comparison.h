// Finds where a quantized model departs from the float one (docs/compare.md).
#pragma once

#include "qc/Data/Labels.h"
#include "qc/Quantization/EvenBins.h"
#include "qc/Quantization/Fidelity.h"

namespace qc {

struct CompareOptions {
  RunOptions run;
  /// For a model with one output beside its states.
  std::optional<Labels> labels;
  /// By an output's name, the input that has its leading dimensions and is 0 where it is padding.
  std::map<std::string, std::string> masks;
  bool withLayers = true;
};

/// Errors are ratios in dB, as OutputFidelity::sqnr is. A mask bears on all but `judgedSqnr`.
struct OutputComparison : OutputFidelity {
  /// The same steps of every stream, counted from 0.
  struct Stretch {
    int64_t firstStep;
    int64_t lastStep;
    double sqnr;
  };

  double cosine = 1;
  double largestError = 0;
  std::string worstSample;
  double worstSampleSqnr = 0;
  /// At most 64 stretches, for a model with states.
  std::vector<Stretch> drift;
};

/// The nodes that lead to a tensor which both models have, from other such tensors.
struct LayerComparison {
  struct Member {
    std::string op;
    std::string node; ///< The node's name, or else its result's.
  };

  /// The tensor's name in the float model.
  std::string name;
  /// In the float model. None for an input.
  std::vector<Member> members;
  /// What its products multiply, such as "int8 x int4", or else what it gives.
  std::string precision;
  /// In the quantized model, for the first sample. A fused kernel counts for one of its layers.
  double seconds = 0;

  /// The whole error, the part that the layer adds to what it is given, and the part that an exact
  /// layer would pass on. Each is in dB below the float tensor.
  double sqnr = 0;
  double causedSqnr = 0;
  double inheritedSqnr = 0;
  double cosine = 1;
  /// Whether the quantized model has it only with rescaled channels, whose factors were fitted.
  bool isRescaled = false;

  /// What its codes reach, if it has codes with one scale.
  std::optional<RealRange> range;
  /// The values that come to be rounded, in the units of `range`. Zeros are left out.
  EvenBins histogram;
  /// The shares of those values that lie past the range, and that are zero.
  double clippedShare = 0;
  double zeroShare = 0;
};

struct Comparison {
  /// How many samples each model gets right, and on how many they choose the same class.
  struct TopOne {
    int64_t floatCorrect = 0;
    int64_t quantizedCorrect = 0;
    int64_t agreeing = 0;
  };

  int64_t sampleCount = 0;
  std::vector<OutputComparison> outputs;
  std::optional<TopOne> topOne;
  /// In the order of the float model.
  std::vector<LayerComparison> layers;

  /// At most `count` of the layers that cause any error, the worst first.
  std::vector<const LayerComparison *> worstLayers(size_t count) const;
};

/// The graphs have been through prepare(), and have the same inputs and outputs. Any tool may have
/// quantized the second. Reads `samples` from their start, several times; having none is an error.
Result<Comparison> compare(const Graph &reference, const Graph &quantized, SampleSource &samples,
                           const CompareOptions &options = {}, const Progress &progress = {});

/// One HTML page that needs no other file. The names are those of the two models.
std::string comparisonPage(const Comparison &comparison, const std::string &referenceName,
                           const std::string &quantizedName);

/// How the page and the tool write a ratio in dB, a share, and a layer's ops.
std::string formatDecibels(double ratio);
std::string formatShare(double share);
std::string formatOps(const LayerComparison &layer);

} // namespace qc
