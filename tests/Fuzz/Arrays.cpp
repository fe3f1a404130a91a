// Reads the input as a .npy or .npz file of samples, for models with inputs of many shapes and
// kinds.
#include "Fuzz.h"

#include "qc/Data/SampleFiles.h"
#include "qc/Graph/Builder.h"

#include <fstream>

namespace qc::fuzz {
namespace {

namespace fs = std::filesystem;

Graph modelOf(const Types &inputs) {
  Builder b;
  std::string name = "x";
  for (const Type &type : inputs) {
    b.output(name, b.input(name, type));
    ++name[0];
  }
  return must(b.finish(), "a model");
}

std::vector<Graph> makeModels() {
  Dim n = Dim::symbol("n"), m = Dim::symbol("m");
  return {modelOf({{ElemKind::Bool, {}}}),
          modelOf({{ElemKind::Int64, {n}}}),
          modelOf({{ElemKind::Float32, {n, m}}}),
          modelOf({{Quantization::perAxis(ElemKind::Int8, 1, {1, 2, 3}, {0, 1, 2}), {n, 3}}}),
          modelOf({{ElemKind::Float16, {2, n, m}}}),
          modelOf({{ElemKind::UInt8, {n, m}}, {ElemKind::Float64, {n}}})};
}

struct Folder {
  Folder() {
    if (!mkdtemp(path.data()))
      report("cannot make " + path);
  }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  std::string path = fs::temp_directory_path() / "qc-fuzz-XXXXXX";
};

void readSamples(const fs::path &file, const Graph &model, bool stack) {
  auto samples = openSamples(file, model, {.stack = stack});
  if (!isAccepted(samples))
    return;
  constexpr int mostSamples = 4;
  for (int count = 0; count < mostSamples; ++count) {
    Result<std::optional<Sample>> sample = (*samples)->next();
    if (!isAccepted(sample) || !*sample)
      return;
    for (size_t i = 0; i < model.inputs().size(); ++i) {
      const Type &given = (*sample)->inputs.at(i).type(), &wanted = model.type(model.inputs()[i]);
      if (given.kind() != wanted.kind() ||
          !std::ranges::equal(given.shape(), wanted.shape(), mayEqual))
        report(concat("a sample of type ", given, " for an input of type ", wanted));
    }
  }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const std::vector<Graph> models = makeModels();
  static const Folder folder;
  std::string_view bytes = textOf(data, size);
  fs::path file = fs::path(folder.path) / (bytes.starts_with("PK") ? "a.npz" : "a.npy");
  std::ofstream(file, std::ios::binary) << bytes;
  for (const Graph &model : models)
    readSamples(file, model, /*stack=*/size % 2 == 0);
  fs::remove(file);
  return 0;
}

} // namespace qc::fuzz
