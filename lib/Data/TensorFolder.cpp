#include "TensorFolder.h"

#include "Conversion.h"
#include "qc/Onnx/TensorFile.h"
#include "qc/Support/Files.h"

namespace fs = std::filesystem;

namespace qc {

std::vector<fs::path> tensorFilesIn(const fs::path &folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (fs::path next;
       fs::is_regular_file(next = folder / concat("input_", files.size(), ".pb"), ignored);)
    files.push_back(next);
  return files;
}

Result<std::vector<Tensor>> readTensorFolder(const fs::path &folder,
                                             std::span<const ModelInput> inputs) {
  std::vector<OnnxTensor> stored;
  for (const fs::path &file : tensorFilesIn(folder))
    stored.push_back(
        QC_TRY(parseOnnxTensor(QC_TRY(readFile(file)).bytes).within(file.filename().string())));
  auto named = [&](const ModelInput &input) {
    return std::ranges::find(stored, input.name, &OnnxTensor::name);
  };
  bool hasNames = std::ranges::all_of(
      inputs, [&](const ModelInput &input) { return named(input) != stored.end(); });
  if (!hasNames && stored.size() != inputs.size())
    return invalidInput("it holds ", stored.size(), " tensors; the model's inputs are ",
                        describe(inputs));
  std::vector<Tensor> tensors;
  for (const ModelInput &input : inputs) {
    const Tensor &tensor = hasNames ? named(input)->tensor : stored[tensors.size()].tensor;
    tensors.push_back(QC_TRY(convertTo(input.type, tensor).within("input " + quote(input.name))));
  }
  return tensors;
}

} // namespace qc
