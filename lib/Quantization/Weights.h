// Encodes the constant operands of one product.
#pragma once

#include "Recipe.h"

#include "qc/Quantization/Quantizer.h"

namespace qc {

/// What is known of a product's operand 0.
struct ProductInput {
  float scale;
  /// For each of the channels that the product sums over. May be empty.
  std::vector<double> means;
};

/// Operand 1 of `product` is a float32 constant with elements, and all its constants are finite.
/// A constant bias gets the input's scale times the weights', and makes up for what rounding the
/// weights does to the mean of the results. Fails if no scale lets it fit.
Result<EncodedWeights> encodeWeights(const Graph &graph, const Node &product,
                                     const ProductInput &input, const QuantizeOptions &options);

/// `matrix` is finite float32 [outputs, depth], and the blocks lie along its depth.
Tensor encodeFourBitWeights(const Tensor &matrix, int64_t blockSize, Schema schema);

/// A FullyConnected's float32 bias, less what rounding `matrix` to `codes` does to the results for
/// an input of `means`.
Tensor correctBias(Tensor bias, const Tensor &matrix, const Tensor &codes,
                   std::span<const double> means);

} // namespace qc
