// The CPU backend: machine code through LLVM, run in this process or written as a library.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

std::shared_ptr<const Backend> makeCpuBackend();

struct LibraryOptions {
  /// Starts every name in the C interface, so it is a C identifier.
  std::string name = "net";
  /// "x86_64-linux-gnu" or "aarch64-linux-gnu".
  std::string target = "x86_64-linux-gnu";
  /// One of LLVM's names for a processor of the target, or "native". If empty, it is this machine's
  /// for x86-64, and for AArch64 one with NEON alone.
  std::string cpu;
  /// The root of the target's files, for the C library that libNAME.so is linked against. If empty,
  /// this machine's own or its cross-compiler's serves.
  std::string sysroot;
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
