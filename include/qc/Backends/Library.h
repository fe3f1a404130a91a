// Writes a model as a C header and libraries, for the CPU or for Vulkan.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

struct LibraryOptions {
  /// Starts every name in the C interface, so it is a C identifier.
  std::string name = "net";
  /// "cpu" or "vulkan".
  std::string backend = "cpu";
  /// "x86_64-linux-gnu" or "aarch64-linux-gnu".
  std::string target = "x86_64-linux-gnu";
  /// One of LLVM's names for a processor of the target, or "native". If empty, it is this machine's
  /// for x86-64, and for AArch64 one with NEON alone. A library for Vulkan then runs on any.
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

struct Library {
  /// NAME.h, libNAME.a and libNAME.so.
  std::vector<LibraryFile> files;
  /// As Placing::hostNodes.
  std::vector<std::string> hostNodes;
  /// Each optional feature that a device must have, and the first tensor that needs it.
  std::vector<std::string> deviceNeeds;
};

/// For a graph whose free dimensions have ranges (boundDims).
Result<Library> compileLibrary(const Graph &graph, const LibraryOptions &options);

} // namespace qc
