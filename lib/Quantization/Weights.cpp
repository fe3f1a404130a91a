#include "Weights.h"

#include "WeightRounding.h"

#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

#include <cmath>

namespace qc {
namespace {

/// In units of the sums.
constexpr double largestCorrection = 0x1p22;

/// Where each output channel's weights lie, in the order in which kernels sum them: by position in
/// the window, and within that by input channel.
struct WeightLayout {
  Ints rowStarts;
  Ints positions;
  /// How many neighbouring inputs a row sums, and how many groups the rows fall into.
  int64_t window = 1;
  int64_t groups = 1;
};

/// The weights are [groups, outputs, inputs, window], or with inputs before outputs.
WeightLayout layOut(int64_t groups, int64_t outputs, int64_t inputs, int64_t window,
                    bool inputsFirst) {
  // Each position in a transposed convolution's window feeds another output.
  WeightLayout layout{.window = inputsFirst ? 1 : window, .groups = groups};
  for (int64_t group = 0; group < groups; ++group)
    for (int64_t output = 0; output < outputs; ++output)
      layout.rowStarts.push_back((group * outputs * inputs + output * (inputsFirst ? 1 : inputs)) *
                                 window);
  for (int64_t tap = 0; tap < window; ++tap)
    for (int64_t input = 0; input < inputs; ++input)
      layout.positions.push_back(input * (inputsFirst ? outputs : 1) * window + tap);
  return layout;
}

WeightLayout layoutOf(const Node &node, const Extents &shape) {
  int64_t size = product(shape);
  if (shape.size() == 1)
    return layOut(1, 1, size, 1, false);
  if (node.is("MatMul")) {
    int64_t inputs = shape[shape.size() - 2];
    return layOut(size / inputs / shape.back(), shape.back(), inputs, 1, true);
  }
  int64_t window = size / shape[0] / shape[1];
  int64_t groups = node.is("FullyConnected") ? 1 : node.attributes.integer("group");
  if (node.is("ConvTranspose"))
    return layOut(groups, shape[1], shape[0] / groups, window, true);
  return layOut(groups, shape[0] / groups, shape[1], window, false);
}

/// Depthwise kernels, qc's and ONNX Runtime's, widen each product by itself.
int runLengthOf(const Node &node, const Extents &shape) {
  bool isDepthwise = node.is("Conv") && shape[0] > 1 && shape[1] == 1 &&
                     shape[0] == node.attributes.integer("group");
  return isDepthwise ? 0 : 1;
}

/// The least scale at which the bias and the sum of any input's products fit int32 together.
double leastScaleFor(std::span<const float> row, double bias, double inputScale) {
  // The other half of the range is for what rounding adds, and for the bias's correction.
  constexpr double room = 0x1p30 - largestCorrection;
  constexpr double widestInput = 255;
  double magnitudes = 0;
  for (float weight : row)
    magnitudes += std::abs(weight);
  return (std::abs(bias) / inputScale + widestInput * magnitudes) / room;
}

Result<Tensor> encodeBias(const Tensor &bias, const Quantization &weights, float inputScale) {
  std::vector<float> scales(weights.axis ? bias.size() : 1);
  for (size_t c = 0; c < scales.size(); ++c)
    scales[c] = inputScale * weights.scales[c % weights.scales.size()];
  std::vector<int32_t> offsets(scales.size());
  Tensor codes = quantizeTensor(
      bias, {ElemKind::Int32, scales, offsets, weights.axis ? std::optional(0) : std::nullopt});
  auto isSaturated = [](int64_t code) { return std::abs(code) >= highestOf(ElemKind::Int32); };
  if (std::ranges::any_of(codes.values<int32_t>(), isSaturated))
    return unsupported("its bias does not fit 32 bits at any scale");
  return codes;
}

class WeightEncoder {
public:
  WeightEncoder(const Node &node, const Tensor &weights, const Tensor *bias,
                const ProductInput &input, Schema schema)
      : weights_(weights.values<float>()), input_(input),
        layout_(layoutOf(node, weights.extents())),
        rules_{schema, runLengthOf(node, weights.extents())},
        codes_(Type(ElemKind::Int8, weights.type().shape())),
        bias_(bias ? *bias : Tensor::of<float>({std::ssize(layout_.rowStarts)}, {})) {}

  /// Encodes rows first, first + step and so on with one scale, and returns it.
  float encodeRows(size_t first, size_t step) {
    const Ints &positions = layout_.positions;
    gathered_.clear();
    double least = 0;
    for (size_t row = first; row < layout_.rowStarts.size(); row += step) {
      gathered_.resize(gathered_.size() + positions.size());
      std::span<float> values = std::span(gathered_).last(positions.size());
      for (size_t i = 0; i < positions.size(); ++i)
        values[i] = weights_[layout_.rowStarts[row] + positions[i]];
      least = std::max(least, leastScaleFor(values, bias_.values<float>()[row], input_.scale));
    }
    // Any scale serves a dead channel. The scale of the sums must be a normal number too.
    rules_.leastScale = std::max(least > 0 ? least : 1, double{smallestScale} / input_.scale);
    rounded_.resize(gathered_.size());
    float scale =
        roundWeights({gathered_, std::ssize(positions), layout_.window}, rules_, rounded_);

    std::span<int8_t> codes = codes_.mutableValues<int8_t>();
    for (size_t row = first, at = 0; row < layout_.rowStarts.size(); row += step) {
      if (!input_.means.empty())
        correctBias(row, at, scale);
      for (int64_t position : positions)
        codes[layout_.rowStarts[row] + position] = rounded_[at++];
    }
    return scale;
  }

  const Tensor &codes() const { return codes_; }
  const Tensor &bias() const { return bias_; }

private:
  /// The row starts at `at` among those in hand.
  void correctBias(size_t row, size_t at, double scale) {
    size_t inputs = input_.means.size() / layout_.groups;
    size_t group = row / (layout_.rowStarts.size() / layout_.groups);
    double shift = 0;
    for (int64_t tap = 0; tap < layout_.window; ++tap)
      for (double mean : std::span(input_.means).subspan(group * inputs, inputs)) {
        shift += (rounded_[at] * scale - gathered_[at]) * mean;
        ++at;
      }
    double limit = largestCorrection * scale * input_.scale;
    bias_.mutableValues<float>()[row] -= static_cast<float>(std::clamp(shift, -limit, limit));
  }

  std::span<const float> weights_;
  const ProductInput &input_;
  WeightLayout layout_;
  RoundingRules rules_;
  Tensor codes_;
  Tensor bias_;
  std::vector<float> gathered_;
  std::vector<int8_t> rounded_;
};

} // namespace

Result<EncodedWeights> encodeWeights(const Graph &graph, const Node &product,
                                     const ProductInput &input, const QuantizeOptions &options) {
  const Tensor &weights = *graph.constant(product.operands[1]);
  const Type &type = weights.type();
  const Tensor *bias = product.operands.size() > 2 ? graph.constant(product.operands[2]) : nullptr;
  Quantization quantization;
  // ONNX Runtime refuses a scale for each column of a stack of matrices.
  if (options.granularity == Granularity::Channel && !(product.is("MatMul") && type.rank() > 2))
    quantization.axis = product.op->weightChannelAxis(type);

  WeightEncoder encoder(product, weights, bias, input, options.schema);
  size_t scaleCount = quantization.axis ? type.dim(*quantization.axis).value() : 1;
  for (size_t i = 0; i < scaleCount; ++i) {
    quantization.scales.push_back(encoder.encodeRows(i, scaleCount));
    if (input.scale * quantization.scales.back() > largestScale)
      return unsupported("its sums are too large for float32");
  }
  quantization.offsets.resize(scaleCount);
  EncodedWeights encoded{encoder.codes().withType(Type(quantization, type.shape()))};
  if (bias)
    encoded.bias = QC_TRY(encodeBias(encoder.bias(), quantization, input.scale));
  return encoded;
}

Tensor correctBias(Tensor bias, const Tensor &matrix, const Tensor &codes,
                   std::span<const double> means) {
  Tensor rounded = dequantizeTensor(codes);
  const float *was = matrix.values<float>().data();
  const float *is = rounded.values<float>().data();
  for (float &value : bias.mutableValues<float>()) {
    double shift = 0;
    for (double mean : means)
      shift += (*is++ - *was++) * mean;
    value -= static_cast<float>(shift);
  }
  return bias;
}

} // namespace qc
