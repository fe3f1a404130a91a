// Turns a graph into kernels.
#pragma once

#include "qc/Graph/Graph.h"
#include "qc/Kernel/Program.h"

namespace qc {

struct LoweringOptions {
  /// Keeps computed int8 codes as uint8, 128 higher, which is what x86 multiplies. Inputs, outputs
  /// and results stay the same.
  bool prefersUnsignedCodes = false;
  /// Names of float32 values to keep in Program::observed.
  std::vector<std::string> observed;
};

/// One or a few kernels for each node, unfused, on dense row-major buffers.
Result<Program> lower(const Graph &graph, const LoweringOptions &options = {});

} // namespace qc
