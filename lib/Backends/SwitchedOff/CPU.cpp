// Stands in for the CPU backend, and for the writer of libraries, which needs it even for Vulkan.
#include "qc/Backends/CPU.h"

#include "SwitchedOff.h"
#include "qc/Backends/Library.h"

namespace qc {

std::shared_ptr<const Backend> makeCpuBackend() { return nullptr; }

Result<std::string> compileToAssembly(const Graph &, const std::string &) {
  return switchedOff("cpu");
}

Result<Library> compileLibrary(const Graph &, const LibraryOptions &) {
  return switchedOff("cpu").within("no library can be written");
}

} // namespace qc
