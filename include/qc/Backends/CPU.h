// The CPU backend: machine code through LLVM, run in this process.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

std::shared_ptr<const Backend> makeCpuBackend();

/// The assembly text of the kernels that the processor named `cpu` would get.
Result<std::string> compileToAssembly(const Graph &graph, const std::string &cpu);

} // namespace qc
