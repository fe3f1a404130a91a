// What the runtime that a file is meant for can do with it.
#pragma once

#include "qc/Quantization/Quantizer.h"

namespace qc {

struct TargetRules {
  bool allowsInt16 = true;
  /// A Mul by channel factors before a product, which only qc fuses into the kernel before it.
  bool allowsFreeMuls = true;
  bool allowsRowScaling = true;
  bool allowsFusedRows = true;
  bool hasUnsignedCodes = false;
  bool hasFloatBias = false;
  /// Its integer convolution can only give codes.
  bool roundsConvolutions = false;
  /// The ops for which it has integer kernels, if they both read and give codes.
  std::vector<std::string_view> integerOps;
};

TargetRules rulesOf(const QuantizeOptions &options);

/// Whether the ranges of the products' factors are all that quantizing the graph needs.
Result<bool> roundsOnlyFactors(const Graph &graph, const QuantizeOptions &options);

/// The options with the schema that the target needs. Fails if they ask for what it cannot run.
Result<QuantizeOptions> fitToTarget(QuantizeOptions options);

} // namespace qc
