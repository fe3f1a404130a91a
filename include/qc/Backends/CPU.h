// The CPU backend: machine code through LLVM, run in this process or written as a library.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

std::shared_ptr<const Backend> makeCpuBackend();

struct LibraryOptions {
  /// Starts every name in the C interface, so it is a C identifier.
  std::string name = "net";
  /// One of LLVM's processor names, or "native".
  std::string cpu = "native";
  /// These live in the context, and are not among the inputs and outputs of the C interface.
  std::vector<StatePair> states;
};

struct LibraryFile {
  std::string name;
  std::string contents;
};

/// NAME.h, libNAME.a and libNAME.so, for a graph whose free dimensions have ranges (boundDims).
Result<std::vector<LibraryFile>> compileLibrary(const Graph &graph, const LibraryOptions &options);

/// The assembly text of the kernels that the processor named `cpu` would get.
Result<std::string> compileToAssembly(const Graph &graph, const std::string &cpu);

} // namespace qc
