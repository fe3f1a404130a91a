// Turns a float graph and its profile into a graph whose products are integer kernels
// (docs/quantization.md).
#pragma once

#include "qc/Data/Pixels.h"
#include "qc/Graph/States.h"
#include "qc/Quantization/Calibration.h"
#include "qc/Quantization/Fidelity.h"

namespace qc {

/// How many weights share a scale: all, those of a convolution's group, or an output channel's.
enum class Granularity { Tensor, Group, Channel };

/// A runtime whose integer kernels the file is shaped for.
enum class ExportTarget { Qc, OnnxRuntime, OpenVino, TensorRt };

/// What an input or an output holds in the place of floats.
enum class IoType {
  UInt8,
  Int8,
  /// Of an image input: bytes with the channels last, which the model normalizes by itself.
  Pixels,
};

struct QuantizeOptions {
  Schema schema = Schema::Asymmetric;
  Granularity granularity = Granularity::Channel;
  Calibration calibration = Calibration::Auto;
  /// Nodes to leave in float: "op:KIND", or a glob over the names of nodes and of their results.
  std::vector<std::string> keepFloat;
  /// Quantizes every other node too, and makes it an error if one cannot be.
  bool requireAll = false;
  /// digestOfModelFile() of the file that the graph came from, to be compared with the profile's.
  std::string modelDigest;
  /// Finds the scale of each row of a matrix product's input at run time. The profile is not read.
  bool isDynamic = false;
  /// 8 or 16.
  int activationBits = 8;
  /// 8, 16, or 4 for the weights of matrix products and for embedding tables.
  int weightBits = 8;
  /// 32, or as many as the activations have.
  int biasBits = 32;
  /// How many 4-bit weights along a sum share a scale: a multiple of 8 up to 256, or 0 for 32.
  int64_t blockSize = 0;
  /// With samples, products get more bits until each OutputFidelity::judgedSqnr is this many dB.
  /// Unless it is set, it is 20, and there is no floor for 4-bit weights or isDynamic.
  std::optional<double> minSqnr;
  /// Outputs that are fed back. A cache among them is kept as codes.
  std::vector<StatePair> states;
  /// What will run the model: a backend, and for "cpu" one of LLVM's processor names.
  std::string backend = "cpu";
  std::string cpu = "haswell";
  ExportTarget exportFor = ExportTarget::Qc;
  /// By the name of an input or an output.
  std::map<std::string, IoType> ioTypes;
  /// How the float model's images are made, for IoType::Pixels.
  std::optional<PixelFormat> pixels;
  /// For the work on weights. 0 means every core. It changes no byte of the result.
  int threads = 0;
  /// Where the graph and the profile came from, as Sample::origin says of a sample. An error that
  /// lies in one of them starts with its origin.
  std::string modelOrigin;
  std::string profileOrigin;
};

struct QuantizeSummary {
  struct FloatNode {
    std::string node; ///< As Graph::describe gives it.
    std::string reason;
  };

  /// In one run, with a free batch size taken as 1 and other free dimensions as 256.
  double int8MultiplyAdds = 0;
  /// Of the products with a 16-bit operand.
  double int16MultiplyAdds = 0;
  double floatMultiplyAdds = 0;
  std::vector<FloatNode> leftInFloat;

  /// For each output. Empty if there were no samples.
  std::vector<OutputFidelity> fidelity;
  /// The floor that held.
  std::optional<double> floor;
  int64_t checkedSamples = 0;
  /// How many of those the rounding was not fitted to: all, unless there were very few.
  int64_t setAsideSamples = 0;

  /// From 0 to 1. All are 0 for a graph with no products.
  double int8Share() const { return shareOf(int8MultiplyAdds); }
  double int16Share() const { return shareOf(int16MultiplyAdds); }
  double floatShare() const { return shareOf(floatMultiplyAdds); }

private:
  double shareOf(double part) const {
    return part > 0 ? part / (int8MultiplyAdds + int16MultiplyAdds + floatMultiplyAdds) : 0;
  }
};

struct QuantizedModel {
  Graph graph;
  QuantizeSummary summary;
};

/// `graph` has been through prepare(), as a loaded model has. Inputs and outputs keep their types,
/// unless QuantizeOptions::ioTypes names them.
Result<QuantizedModel> quantize(const Graph &graph, const Profile &profile,
                                const QuantizeOptions &options = {}, const Progress &progress = {});

struct SampleUse {
  /// What runs the samples. Its states are taken from QuantizeOptions.
  RunOptions run;
  /// If given, ranges come from here and not from the samples.
  const Profile *profile = nullptr;
  Progress progress;
};

/// The better way where there are samples: it also fits the weights' rounding to them, chooses each
/// product's format by its effect on the outputs, and checks the result (docs/accuracy.md).
Result<QuantizedModel> quantize(const Graph &graph, SampleSource &samples,
                                const QuantizeOptions &options = {}, const SampleUse &use = {});

} // namespace qc
