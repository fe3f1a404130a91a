// Encodes the constant operands of one product.
#pragma once

#include "qc/Quantization/Quantizer.h"

namespace qc {

struct EncodedWeights {
  Tensor weights;
  /// If the product has a constant bias. Its scales are inputScale times the weights' scales.
  std::optional<Tensor> bias;
};

/// Operand 1 of `product` is a float32 constant with elements, and all its constants are finite.
/// Fails if no scale lets the bias fit.
Result<EncodedWeights> encodeWeights(const Graph &graph, const Node &product, float inputScale,
                                     const QuantizeOptions &options);

} // namespace qc
