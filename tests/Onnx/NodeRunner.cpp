// Runs tests that are laid out as ONNX's are, and leaves the results for test_onnx_nodes.py.
//
// For each test it prints a line: "ran", or "refused" or "failed" and the error.
#include "qc/Backends/Runner.h"
#include "qc/Data/Npz.h"
#include "qc/Data/SampleFiles.h"
#include "qc/Onnx/Onnx.h"

#include <fstream>
#include <iostream>

namespace qc {
namespace {

using Path = std::filesystem::path;

class NodeTest {
public:
  NodeTest(const Path &test, const Path &results)
      : test_(test), stem_((results / test.filename()).string()) {}

  /// An error here is a refusal.
  Status runFirst() {
    Graph ports = QC_TRY(loadOnnxInputs(test_ / "model.onnx"));
    if (!ports.inputs().empty()) {
      auto samples =
          QC_TRY(openSamples(test_ / "test_data_set_0", ports, {.allowNonFinite = true}));
      inputs_ = QC_TRY(samples->next())->inputs;
    }
    LoadOptions options;
    options.assumeInput = [&](const std::string &name) -> std::optional<Tensor> {
      return inputs_[std::ranges::find(ports.inputs(), ports.findValue(name)) -
                     ports.inputs().begin()];
    };
    graph_ = QC_TRY(loadOnnx(test_ / "model.onnx", options));
    return run(graph_, "interpreter", "interpreter");
  }

  Status runOthers() {
    for (const char *backend : {"cpu", "vulkan"})
      QC_TRY(run(graph_, backend, backend));
    QC_TRY(saveOnnx(graph_, stem_ + ".onnx"));
    return run(QC_TRY(loadOnnx(stem_ + ".onnx")), "interpreter", "exported");
  }

private:
  Status run(const Graph &graph, const std::string &backend, const std::string &label) const {
    Runner runner = QC_TRY(Runner::create(graph, {backend, {.threads = 1}}));
    std::vector<NamedTensor> results;
    for (Tensor &tensor : QC_TRY(runner.run(inputs_)))
      results.push_back({graph.outputs()[results.size()].name, std::move(tensor)});
    std::ofstream(concat(stem_, ".", label, ".npz")) << QC_TRY(serializeNpz(results));
    return {};
  }

  Path test_;
  std::string stem_;
  std::vector<Tensor> inputs_;
  Graph graph_;
};

std::string verdict(NodeTest test) {
  if (Status first = test.runFirst(); !first)
    return (first.error().kind == ErrorKind::Internal ? "failed " : "refused ") +
           first.error().message;
  Status others = test.runOthers();
  return others ? "ran" : "failed " + others.error().message;
}

} // namespace
} // namespace qc

int main(int argc, char **argv) { // NOLINT(bugprone-exception-escape): results are tested first.
  if (argc < 2) {
    std::cerr << "usage: onnx-node-runner RESULTS TEST...\n";
    return 2;
  }
  for (const char *test : std::span(argv, argc).subspan(2))
    std::cout << qc::verdict({test, argv[1]}) << '\n' << std::flush;
  return 0;
}
