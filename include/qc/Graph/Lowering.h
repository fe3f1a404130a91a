// Turns a graph into kernels.
#pragma once

#include "qc/Graph/States.h"
#include "qc/Kernel/Program.h"

namespace qc {

struct LoweringOptions {
  /// Keeps computed int8 codes as uint8, 128 higher, which is what x86 multiplies. Inputs, outputs
  /// and results stay the same.
  bool prefersUnsignedCodes = false;
  /// Gives an all-float model the same bits everywhere too, as a quantized one always has.
  bool isReproducible = false;
  /// Names of float32 values, in the graph or its bodies, to keep in Program::observed.
  std::vector<std::string> observed;
  /// These stay inside the program, and are not among its inputs and outputs.
  std::vector<StatePair> states;
};

/// One or a few kernels for each node, unfused, on row-major buffers. Each free dimension needs a
/// range (boundDims).
Result<Program> lower(const Graph &graph, const LoweringOptions &options = {});

} // namespace qc
