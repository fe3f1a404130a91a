// Compiles a graph to a header, a static library and, where the target has them, a shared one.
#include "qc/Backends/Library.h"
#include "Header.h"
#include "Interface.h"
#include "Link.h"
#include "Variants.h"
#include "Vulkan/Compile.h"
#include "qc/Graph/Ports.h"
#include "qc/Kernel/Passes.h"

namespace qc {
namespace {

using namespace cpu;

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

/// With no allocator there is no context, in which these would live.
Status checkNeedsNoContext(const Graph &graph, const LibraryOptions &options) {
  if (!options.states.empty())
    return unsupported("a model for Cortex-M keeps no state; leave out --state, and give ",
                       quote(options.states.front().output), " back as an input");
  if (std::set<std::string> dims = graph.freeDims(); !dims.empty())
    return unsupported("a model for Cortex-M takes no range; give ", quote(*dims.begin()),
                       " one size");
  return {};
}

Result<Contents> compileForVulkan(const Graph &graph, const LibraryOptions &options,
                                  const Platform &platform, Library &library) {
  if (platform.system != Platform::System::Linux || platform.pointerBytes() != 8)
    return unsupported("a library for Vulkan needs 64-bit Linux, not ", platform.triple);
  vulkan::CompiledImage image =
      QC_TRY(vulkan::compileImage(graph, {.states = options.states}, vulkan::deviceClasses));
  library.hostNodes = image.hostNodes;
  library.deviceNeeds = image.deviceNeeds;
  return Contents{image.signature,
                  image.sizes,
                  roundUp(std::ssize(image.sizes) * sizeof(int64_t), MemoryPlan::alignment),
                  std::move(image.constants),
                  {{QC_TRY(Target::on(platform))}},
                  std::move(image.words)};
}

Model modelOf(const Graph &graph, const LibraryOptions &options, const Platform &platform,
              Contents contents) {
  Model model{options.name, platform, {}, {}, !options.states.empty(), std::move(contents)};
  for (ValueId id : givenInputs(graph, options.states))
    model.inputs.push_back({graph.value(id).name, graph.type(id)});
  for (const Output &output : graph.outputs())
    if (!isStateOutput(options.states, output.name))
      model.outputs.push_back({output.name, graph.type(output.value)});
  return model;
}

Status checkSizes(const Model &model) {
  if (int64_t bytes = model.contents.constants.size(); bytes > maxLibraryBytes)
    return unsupported("its weights take ", bytes, " bytes, past a library's limit of ",
                       maxLibraryBytes);
  if (int64_t bytes = model.contents.arenaBytes;
      model.platform.pointerBytes() == 4 && bytes > maxLibraryBytes)
    return unsupported("it needs ", bytes, " bytes to work in, past a 32-bit target's limit of ",
                       maxLibraryBytes);
  return {};
}

Result<Library> compileFiles(const Graph &graph, const LibraryOptions &options) {
  QC_TRY(checkOutputSizesAreKnown(graph));
  Platform platform = QC_TRY(Platform::named(options.target));
  if (platform.system == Platform::System::None)
    QC_TRY(checkNeedsNoContext(graph, options));
  SystemLibraries libraries;
  if (platform.system == Platform::System::Linux)
    libraries = QC_TRY(findSystemLibraries(platform, options.sysroot));

  QC_TRY(reportProgress(options.progress, "compiling"));
  Library library;
  Model model = modelOf(graph, options, platform,
                        QC_TRY(options.backend == "cpu"
                                   ? compileVariants(graph, options, platform)
                                   : compileForVulkan(graph, options, platform, library)));
  QC_TRY(checkSizes(model));
  QC_TRY(reportProgress(options.progress, "linking"));

  const std::string &name = options.name;
  Objects objects;
  objects.push_back({name + ".o", QC_TRY(compileInterface(model))});
  for (Variant &variant : model.contents.variants)
    if (!variant.object.empty()) {
      library.variants.emplace_back(variant.target.instructions());
      objects.push_back({concat(name, ".", library.variants.back(), ".o"), variant.object});
    }

  library.files.push_back({name + ".h", writeHeader(model)});
  if (platform.system == Platform::System::None) {
    library.files.push_back({name + ".o", QC_TRY(makeFreestandingObject(objects))});
    objects = {library.files.back()};
  }
  library.files.push_back({concat("lib", name, ".a"), QC_TRY(makeArchive(objects))});
  if (std::string shared = concat("lib", name, ".so"); platform.system == Platform::System::Linux)
    library.files.push_back(
        {shared, QC_TRY(makeSharedLibrary(objects, shared, platform, libraries))});

  return library;
}

} // namespace

Result<Library> compileLibrary(const Graph &graph, const LibraryOptions &options) {
  if (options.backend != "cpu" && options.backend != "vulkan")
    return invalidInput("the backend ", quote(options.backend),
                        " writes no library; cpu and vulkan do");
  if (!isIdentifier(options.name))
    return invalidInput("the name ", quote(options.name), " is not a C identifier");
  for (const std::string &function : {options.name + "_create", options.name + "_destroy"})
    if (isInLibc(function))
      return invalidInput("the name ", quote(options.name), " would replace the C library's ",
                          function);
  return guardMemory([&] { return compileFiles(graph, options); });
}

} // namespace qc
