#include "qc/Onnx/Onnx.h"

#include "Export/Exporter.h"
#include "Import/Importer.h"
#include "qc/Support/Files.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

Result<Graph> importPrepared(Result<onnx::Model> model, const LoadOptions &options) {
  StandardFloats floats;
  // A statement of its own, so that the model is gone before the graph is rewritten.
  Graph graph = QC_TRY(onnx::importModel(QC_TRY(std::move(model)), options));
  return prepare(graph);
}

Result<onnx::Model> readModel(const FileContents &file, const std::filesystem::path &path,
                              const LoadOptions &options) {
  onnx::Model model = QC_TRY(onnx::decodeModel(file, path));
  if (options.onExternalFile)
    std::ranges::for_each(model.externalFiles, options.onExternalFile);
  return model;
}

Result<onnx::EncodedModel> encodeGraph(const Graph &graph, int64_t largestFile,
                                       const std::string &dataName) {
  return guardMemory([&]() -> Result<onnx::EncodedModel> {
    StandardFloats floats;
    QC_TRY(graph.verify());
    return onnx::encodeModel(QC_TRY(onnx::exportGraph(graph)), largestFile, dataName);
  });
}

} // namespace

Result<Graph> loadOnnx(const std::filesystem::path &path, const LoadOptions &options) {
  return guardMemory([&]() -> Result<Graph> {
    Result<onnx::Model> model = readModel(QC_TRY(readFile(path)), path, options);
    return inFile(path, importPrepared(std::move(model), options));
  });
}

Result<Graph> parseOnnx(std::string_view bytes, const LoadOptions &options) {
  return guardMemory([&] { return importPrepared(onnx::decodeModel({bytes}, {}), options); });
}

Result<Graph> loadOnnxInputs(const std::filesystem::path &path, const LoadOptions &options) {
  return guardMemory([&]() -> Result<Graph> {
    onnx::Model model = QC_TRY(inFile(path, readModel(QC_TRY(readFile(path)), path, options)));
    return inFile(path, onnx::importInputs(std::move(model), options));
  });
}

Result<std::string> serializeOnnx(const Graph &graph) {
  return QC_TRY(encodeGraph(graph, largestOnnxFile, "")).model;
}

Result<int64_t> stageOnnx(const Graph &graph, const std::filesystem::path &path, OutputFiles &files,
                          int64_t largestFile) {
  std::string dataName = path.filename().string() + ".data";
  auto [model, data] = QC_TRY(inFile(path, encodeGraph(graph, largestFile, dataName)));
  if (!data.empty())
    QC_TRY(files.add(path.parent_path() / dataName, data));
  QC_TRY(files.add(path, model));
  return std::ssize(model) + std::ssize(data);
}

Status saveOnnx(const Graph &graph, const std::filesystem::path &path) {
  OutputFiles files;
  QC_TRY(stageOnnx(graph, path, files));
  return files.commit();
}

} // namespace qc
