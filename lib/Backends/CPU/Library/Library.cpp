// Compiles a graph to a header, a static library and a shared one.
#include "Library/Header.h"
#include "Library/Interface.h"
#include "Library/Link.h"
#include "MachineCode.h"
#include "qc/Backends/CPU.h"

#include <llvm/IR/Module.h>

namespace qc {
namespace {

/// Code reaches its data by 32-bit distances.
constexpr int64_t maxConstantBytes = int64_t{2000} << 20;

Result<std::string> compileObject(const Graph &graph, const LibraryOptions &options) {
  cpu::Target target = QC_TRY(cpu::Target::named(options.cpu));
  llvm::LLVMContext context;
  llvm::Module module(options.name, context);
  cpu::CompiledSteps compiled = QC_TRY(cpu::emitSteps(graph, {}, target, module));
  if (compiled.constants.size() > maxConstantBytes)
    return unsupported("its weights take ", compiled.constants.size(),
                       " bytes, past a library's limit of ", maxConstantBytes);
  QC_TRY(cpu::addInterface(module, graph, compiled, target, options.name));
  return cpu::generateCode(module, target, cpu::CodeFormat::Object);
}

} // namespace

Result<std::vector<LibraryFile>> compileLibrary(const Graph &graph, const LibraryOptions &options) {
  const std::string &name = options.name;
  if (!cpu::isIdentifier(name))
    return invalidInput("the name ", quote(name), " is not a C identifier");
  return guardMemory([&]() -> Result<std::vector<LibraryFile>> {
    std::string object = QC_TRY(compileObject(graph, options));
    std::string shared = concat("lib", name, ".so");
    std::vector<LibraryFile> files(3);
    files[0] = {name + ".h", cpu::writeHeader(graph, name)};
    files[1] = {concat("lib", name, ".a"), QC_TRY(cpu::makeArchive(object, name + ".o"))};
    files[2] = {shared, QC_TRY(cpu::makeSharedLibrary(object, shared))};
    return files;
  });
}

} // namespace qc
