// Every exporter's spelling of a transformer loads as the same few layers.
#include "Testing.h"

#include "qc/Graph/Printer.h"
#include "qc/Onnx/Onnx.h"

namespace qc::test {
namespace {

/// The layers, and any op that is left of a spelling.
std::string layersOf(const Graph &graph) {
  const std::set<std::string> shown = {
      "Attention", "Erf",  "Gelu",  "HardSwish", "LayerNormalization", "MatMul", "RMSNormalization",
      "Sigmoid",   "Sqrt", "Swish", "Softmax",   "ReduceMean",         "Tanh",   "HardSigmoid"};
  std::vector<std::string> ops;
  for (const Node &node : graph.nodes())
    if (shown.contains(node.op->name))
      ops.push_back(node.op->name.substr(0, node.op->name.find("Normalization")));
  return join(ops, " ");
}

TEST(Spellings, BecomeOneNodeForEachLayer) {
  const std::map<std::string, std::string> expected = {
      {"encoder", "Layer Attention Layer Gelu Layer Attention Layer HardSwish"},
      {"decoder", "RMS Attention RMS Swish RMS Attention RMS Gelu"},
      {"formulas", "Layer Attention Layer Gelu RMS Attention RMS Gelu"}};
  int fileCount = 0;
  for (const auto &entry : std::filesystem::directory_iterator(QC_SPELLINGS)) {
    if (entry.path().extension() != ".onnx")
      continue;
    std::string name = entry.path().stem();
    SCOPED_TRACE(name);
    ++fileCount;
    Result<Graph> graph = loadOnnx(entry.path());
    EXPECT_EQ(graph ? layersOf(*graph) : graph.error().message,
              expected.at(name.substr(0, name.find('-'))))
        << (graph ? toText(*graph) : "");
  }
  EXPECT_EQ(fileCount, 13);
}

} // namespace
} // namespace qc::test
