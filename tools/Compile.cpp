// qc-compile: writes a model as a C header and libraries.
#include "Common/Tool.h"

namespace qc::tools {
namespace {

Status compileModel(const CompileRequest &request, Job &job) {
  Graph graph = QC_TRY(loadModel(request, job)).graph;
  std::set<std::string> unbounded;
  DimRanges ranges;
  for (ValueId input : graph.inputs())
    for (const Dim &dim : graph.type(input).shape())
      if (dim.bounds().highest == DimRange::unbounded)
        dim.collectSymbols(unbounded);
      else if (dim.parts().form == Dim::Form::Symbol)
        ranges[dim.parts().name] = dim.bounds();
  QC_TRY(inFile(request.model,
                requireFixedSizes(unbounded, "a compiled model", "a size or MIN..MAX")));
  LibraryOptions options = request.library;
  options.progress = job.progress;
  Library library = QC_TRY(inFile(request.model, compileLibrary(graph, options)));
  // A range may have lost sizes that the model's windows do not fit.
  for (const auto &[name, range] : ranges) {
    job.line(quote(name), " may be from ", range.lowest, " to ", range.highest);
    job.json["ranges"][name] = {range.lowest, range.highest};
  }
  if (request.library.backend != "cpu")
    reportHostNodes(library.hostNodes, job);
  if (!library.variants.empty())
    job.line("Variants, of which the first that a processor can run is used: ",
             join(library.variants));
  job.json["variants"] = library.variants;
  for (const std::string &need : library.deviceNeeds) {
    job.line("The device must have ", need);
    job.json["device_needs"].push_back(need);
  }
  QC_TRY(addLibrary(job.outputs, library, request.output));
  for (const auto &[name, contents] : library.files) {
    std::filesystem::path path = std::filesystem::path(request.output) / name;

    job.line("Wrote ", quote(path.string()), ": ", byteSize(std::ssize(contents)));
    job.json["files"].push_back({{"path", path.string()}, {"bytes", contents.size()}});
  }
  return {};
}

} // namespace
} // namespace qc::tools

int main(int count, char **arguments) {
  using namespace qc::tools;
  CompileRequest request = parseCompileRequest({arguments, arguments + count});
  return runTool(request, [&](Job &job) { return compileModel(request, job); });
}
