#include "qc/Onnx/Onnx.h"

#include "Export/Exporter.h"
#include "Import/Importer.h"
#include "qc/Support/Files.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

Result<Graph> importPrepared(Result<onnx::Model> model, const LoadOptions &options) {
  // A statement of its own, so that the model is gone before the graph is rewritten.
  Graph graph = QC_TRY(onnx::importModel(QC_TRY(std::move(model)), options));
  return prepare(graph);
}

} // namespace

Result<Graph> loadOnnx(const std::filesystem::path &path, const LoadOptions &options) {
  return guardMemory([&]() -> Result<Graph> {
    FileContents file = QC_TRY(readFile(path));
    Result<onnx::Model> model = onnx::decodeModel(file.bytes, path);
    file = {};
    if (model && options.onExternalFile)
      std::ranges::for_each(model->externalFiles, options.onExternalFile);
    return importPrepared(std::move(model), options).within(quote(path.string()));
  });
}

Result<Graph> parseOnnx(std::string_view bytes, const LoadOptions &options) {
  return guardMemory([&] { return importPrepared(onnx::decodeModel(bytes, {}), options); });
}

Result<std::string> serializeOnnx(const Graph &graph) {
  return guardMemory([&]() -> Result<std::string> {
    QC_TRY(graph.verify());
    return onnx::encodeModel(QC_TRY(onnx::exportGraph(graph)));
  });
}

Status saveOnnx(const Graph &graph, const std::filesystem::path &path) {
  return writeFile(path, QC_TRY(serializeOnnx(graph).within(quote(path.string()))));
}

} // namespace qc
