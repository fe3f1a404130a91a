// Compiles a graph to a header, a static library and a shared one.
#include "qc/Backends/Library.h"
#include "CPU/MachineCode.h"
#include "Header.h"
#include "Interface.h"
#include "Link.h"
#include "Vulkan/Compile.h"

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

/// What goes into a library beside its interface.
struct Contents {
  cpu::CompiledSteps steps;
  std::vector<int64_t> vulkanImage;
  Library library; ///< With no files yet.
};

Result<Contents> compileContents(const Graph &graph, const LibraryOptions &options,
                                 const cpu::Target &target, llvm::Module &module) {
  LoweringOptions lowering{.states = options.states};
  if (options.backend == "cpu")
    return Contents{QC_TRY(cpu::emitSteps(graph, lowering, target, module))};
  vulkan::CompiledImage image =
      QC_TRY(vulkan::compileImage(graph, lowering, vulkan::deviceClasses));
  cpu::CompiledSteps ports =
      cpu::emitPorts(graph, options.states, image.signature, image.sizes, target, module);
  ports.constants = std::move(image.constants);
  return Contents{
      std::move(ports), std::move(image.words), {{}, image.hostNodes, image.deviceNeeds}};
}

Result<Library> compileFiles(const Graph &graph, const LibraryOptions &options) {
  QC_TRY(checkOutputSizesAreKnown(graph));
  const std::string &name = options.name;
  bool takesAnyX86 =
      options.backend == "vulkan" && options.cpu.empty() && options.target.starts_with("x86");
  cpu::Target target =
      QC_TRY(cpu::Target::forTriple(options.target, takesAnyX86 ? "x86-64" : options.cpu));
  std::filesystem::path libc = QC_TRY(cpu::findLibc(target, options.sysroot));
  Library library;
  std::string object;
  {
    llvm::LLVMContext context;
    llvm::Module module(name, context);
    auto [compiled, image, notes] = QC_TRY(compileContents(graph, options, target, module));
    if (compiled.constants.size() > maxConstantBytes)
      return unsupported("its weights take ", compiled.constants.size(),
                         " bytes, past a library's limit of ", maxConstantBytes);
    library = std::move(notes);
    library.files.push_back({name + ".h", cpu::writeHeader(compiled, name)});
    QC_TRY(cpu::addInterface(module, compiled, target, name, image));
    object = QC_TRY(cpu::generateCode(module, target, cpu::CodeFormat::Object));
  }
  std::string shared = concat("lib", name, ".so");
  library.files.push_back(
      {concat("lib", name, ".a"), QC_TRY(cpu::makeArchive(object, name + ".o"))});
  library.files.push_back({shared, QC_TRY(cpu::makeSharedLibrary(object, shared, target, libc))});
  return library;
}

} // namespace

Result<Library> compileLibrary(const Graph &graph, const LibraryOptions &options) {
  if (options.backend != "cpu" && options.backend != "vulkan")
    return invalidInput("the backend ", quote(options.backend),
                        " writes no library; cpu and vulkan do");
  if (!cpu::isIdentifier(options.name))
    return invalidInput("the name ", quote(options.name), " is not a C identifier");
  return guardMemory([&] { return compileFiles(graph, options); });
}

} // namespace qc
