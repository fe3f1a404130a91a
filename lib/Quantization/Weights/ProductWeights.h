// Encodes the constant operands of one product.
#pragma once

#include "Recipe.h"
#include "Weights/InputMoments.h"
#include "Weights/Rounding.h"
#include "qc/Backends/ProductCosts.h"
#include "qc/Quantization/Quantizer.h"

namespace qc {

/// Weights of this width are stored in 16 bits. Their sums with 16-bit inputs stay in int32 for
/// long enough to run at full speed.
inline constexpr int wideWeightBits = 12;

/// Whether the product is a convolution with one input and one output in each of several groups.
bool isDepthwise(const Graph &graph, const Node &product);

class ProductWeights {
public:
  /// Operand 1 of `product` is a float32 constant with elements, and all its constants are finite.
  /// The arguments outlive this.
  ProductWeights(const Graph &graph, const Node &product, const InputModel &input,
                 const QuantizeOptions &options);

  int64_t rowCount() const { return std::ssize(rowStarts_); }
  /// Longer than one step, or of a depthwise convolution's whole window.
  bool allowsRuns() const;

  /// The mean variance of the inputs, if samples told it.
  std::optional<double> inputVariance() const {
    return input_.blocks.empty() ? std::nullopt : std::optional(input_.unit);
  }

  /// The sum of the weights' squares.
  double energy() const;

  /// The variance that rounding adds to each output channel for inputs of variance 1, times its
  /// gain, summed. It is worked out from some of the channels.
  double noise(ProductFormat format, std::span<const double> gains) const;

  /// See Recipe::encode.
  Result<EncodedWeights> encode(ProductFormat format,
                                const std::optional<Quantization> &input) const;

private:
  void layOut(int64_t groups, int64_t outputs, int64_t window, bool inputsFirst);
  int64_t depth() const { return std::ssize(positions_); }
  int64_t groupOf(int64_t row) const { return row / (rowCount() / groups_); }
  std::span<const float> importanceOf(int64_t group) const;
  CodeGrid gridOf(ProductFormat format) const;
  void gather(int64_t row, Floats &values) const;
  double leastScaleFor(int64_t row, std::span<const float> values, ProductFormat format,
                       double inputScale) const;
  std::vector<Ints> rowsSharingScales() const;
  float scaleOf(std::span<const int64_t> rows, ProductFormat format,
                std::optional<float> inputScale) const;
  float scaleOfSafeWindow(int64_t row, ProductFormat format, double least) const;
  Quantization blockScales(ProductFormat format) const;
  Result<Quantization> rowScales(ProductFormat format, std::optional<float> inputScale) const;
  RoundedTile round(std::span<const int64_t> rows, ProductFormat format, Floats scales,
                    int64_t blockSize) const;
  void encodeTile(std::span<const int64_t> rows, ProductFormat format, Tensor &codes,
                  std::span<double> shifts) const;
  Result<Tensor> encodeBias(const Tensor &bias, const Quantization &weights,
                            const std::optional<Quantization> &input) const;

  const Node &product_;
  const Tensor &weights_;
  const Tensor *bias_;
  const InputModel &input_;
  const QuantizeOptions &options_;
  /// Where each output channel's weights lie, in the order in which kernels sum them.
  Ints rowStarts_;
  Ints positions_;
  int64_t groups_ = 1;
  int64_t inputs_ = 1;
  /// See CodeGrid.
  int64_t stretch_ = 1;
  bool isDepthwise_;
  /// Of each weight of each group's rows, in units of input_.unit.
  Floats importance_;
};

} // namespace qc
