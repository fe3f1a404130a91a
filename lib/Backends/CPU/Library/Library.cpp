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

/// A caller must know how large an output is before the run.
Status checkOutputSizesAreKnown(const Graph &graph) {
  std::set<std::string> used;
  for (const Output &output : graph.outputs())
    for (const Dim &dim : graph.type(output.value).shape())
      dim.collectSymbols(used);
  for (const std::string &name : graph.freeDims())
    used.erase(name);
  for (const Node &node : graph.nodes())
    for (ValueId result : node.results)
      for (const Dim &dim : graph.type(result).shape())
        if (used.contains(dim.parts().name))
          return unsupported(graph.describe(node),
                             " gives an output a size that depends on the data, which a "
                             "compiled model cannot have; cut the model before it with --outputs");
  return {};
}

Result<std::vector<LibraryFile>> compileFiles(const Graph &graph, const LibraryOptions &options) {
  QC_TRY(checkOutputSizesAreKnown(graph));
  const std::string &name = options.name;
  cpu::Target target = QC_TRY(cpu::Target::forTriple(options.target, options.cpu));
  std::filesystem::path libc = QC_TRY(cpu::findLibc(target, options.sysroot));
  std::vector<LibraryFile> files(3);
  std::string object;
  {
    llvm::LLVMContext context;
    llvm::Module module(name, context);
    cpu::CompiledSteps compiled =
        QC_TRY(cpu::emitSteps(graph, {.states = options.states}, target, module));
    if (compiled.constants.size() > maxConstantBytes)
      return unsupported("its weights take ", compiled.constants.size(),
                         " bytes, past a library's limit of ", maxConstantBytes);
    files[0] = {name + ".h", cpu::writeHeader(compiled, name)};
    QC_TRY(cpu::addInterface(module, compiled, target, name));
    object = QC_TRY(cpu::generateCode(module, target, cpu::CodeFormat::Object));
  }
  std::string shared = concat("lib", name, ".so");
  files[1] = {concat("lib", name, ".a"), QC_TRY(cpu::makeArchive(object, name + ".o"))};
  files[2] = {shared, QC_TRY(cpu::makeSharedLibrary(object, shared, target, libc))};
  return files;
}

} // namespace

Result<std::vector<LibraryFile>> compileLibrary(const Graph &graph, const LibraryOptions &options) {
  if (!cpu::isIdentifier(options.name))
    return invalidInput("the name ", quote(options.name), " is not a C identifier");
  return guardMemory([&] { return compileFiles(graph, options); });
}

} // namespace qc
