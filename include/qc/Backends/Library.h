// Writes a model as a C header and libraries, for the CPU or for Vulkan.
#pragma once

#include "qc/Backends/Backend.h"
#include "qc/Support/Files.h"
#include "qc/Support/Progress.h"

namespace qc {

struct LibraryOptions {
  /// Starts every name in the C interface, so it is a C identifier.
  std::string name = "net";
  /// "cpu" or "vulkan".
  std::string backend = "cpu";
  /// One of the triples in docs/compiled-models.md.
  std::string target = "x86_64-linux-gnu";
  /// LLVM's names for processors of the target, or "native". The library has a variant for each,
  /// and picks one at load. With none it runs on any processor, and has variants for newer ones.
  std::vector<std::string> cpus;
  /// The root of the target's files, for the C library that libNAME.so is linked against. If empty,
  /// this machine's own or its cross-compiler's serves.
  std::string sysroot;
  /// These live in the context, and are not among the inputs and outputs of the C interface.
  std::vector<StatePair> states;
  /// 1 compiles on the calling thread alone. The files do not depend on it.
  int threads = 0;
  Progress progress;
};

struct LibraryFile {
  std::string name;
  std::string contents;
};

struct Library {
  /// NAME.h and libNAME.a; for Linux also libNAME.so, and for Cortex-M NAME.o.
  std::vector<LibraryFile> files;
  /// The newest extension that each uses, as NAME_instructions() gives it. The fastest comes first.
  std::vector<std::string> variants;
  /// As Placing::hostNodes.
  std::vector<std::string> hostNodes;
  /// Each optional feature that a device must have, and the first tensor that needs it.
  std::vector<std::string> deviceNeeds;
};

/// For a graph whose free dimensions have ranges (boundDims).
Result<Library> compileLibrary(const Graph &graph, const LibraryOptions &options);

/// Refuses a folder with a shared library of the same name that this one would not replace.
inline Status addLibrary(OutputFiles &outputs, const Library &library,
                         const std::filesystem::path &folder) {
  for (const LibraryFile &file : library.files) {
    std::filesystem::path path = folder / file.name;
    std::filesystem::path shared = std::filesystem::path(path).replace_extension(".so");
    if (std::error_code unknown;
        path.extension() == ".a" && std::filesystem::exists(shared, unknown) &&
        std::ranges::count(library.files, shared.filename().string(), &LibraryFile::name) == 0)
      return invalidInput(quote(shared.string()),
                          " is for another target, and a linker would take "
                          "it in the place of the new library; remove it, or use another folder");
    QC_TRY(outputs.add(path, file.contents));
  }
  return {};
}

/// The files appear in `folder` together and whole, or not at all.
inline Status saveLibrary(const Library &library, const std::filesystem::path &folder) {
  OutputFiles outputs;
  QC_TRY(addLibrary(outputs, library, folder));
  return outputs.commit();
}

} // namespace qc
