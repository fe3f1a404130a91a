// Gives a float graph the structure of a quantized one, with the numbers of a Recipe.
#pragma once

#include "Recipe.h"

#include "qc/Quantization/Quantizer.h"

namespace qc {

/// `graph` is prepared and computes in float32. The recipe is not asked about a product that the
/// options keep in float, that no sample reached, or that findObstacle() objects to.
Result<QuantizedModel> writeQuantizedGraph(const Graph &graph, Recipe &recipe,
                                           const QuantizeOptions &options);

} // namespace qc
