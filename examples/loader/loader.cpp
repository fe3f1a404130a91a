// A loader for a format of its own: it builds the graph by hand, quantizes it on samples in memory,
// and saves both forms as ONNX. The file is text: the layers' widths on the first line, and then
// each layer's weights by output, and its biases.
#include <qc/qc.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <random>

namespace {

qc::Result<qc::Tensor> readTensor(std::istream &file, const qc::Extents &extents) {
  qc::Type type(qc::ElemKind::Float32, qc::shapeOf(extents));
  QC_TRY(type.verify());
  qc::Tensor tensor(type);
  for (float &value : tensor.mutableValues<float>())
    if (!(file >> value))
      return qc::invalidInput("a number is missing");
  return tensor;
}

qc::Result<qc::Graph> readPerceptron(std::istream &file) {
  std::string line;
  std::getline(file, line);
  std::istringstream firstLine(line);
  qc::Extents widths(std::istream_iterator<int64_t>(firstLine), {});
  if (widths.size() < 2)
    return qc::invalidInput("the first line must give two or more widths");

  qc::Builder b;
  qc::ValueId x = b.input("x", {qc::Dim::symbol("batch"), widths[0]});
  for (size_t layer = 1; layer < widths.size(); ++layer) {
    qc::ValueId weights = b.constant(QC_TRY(readTensor(file, {widths[layer], widths[layer - 1]})));
    qc::ValueId bias = b.constant(QC_TRY(readTensor(file, {widths[layer]})));
    x = b.fullyConnected(layer > 1 ? b.relu(x) : x, weights, bias);
  }
  b.output("y", x);
  return qc::prepare(QC_TRY(b.finish()));
}

/// A real loader would take these from its data.
std::vector<std::vector<qc::Tensor>> someSamples(int64_t width) {
  std::mt19937 engine;
  std::normal_distribution<float> normal;
  std::vector<std::vector<qc::Tensor>> samples(100);
  for (std::vector<qc::Tensor> &inputs : samples) {
    qc::Tensor &rows = inputs.emplace_back(qc::Type(qc::ElemKind::Float32, {4, width}));
    std::ranges::generate(rows.mutableValues<float>(), [&] { return normal(engine); });
  }
  return samples;
}

qc::Status convert(const std::string &path) {
  std::ifstream file(path);
  qc::Graph graph = QC_TRY(readPerceptron(file).within(qc::quote(path)));
  auto samples = qc::samplesFromMemory(someSamples(graph.type(graph.inputs()[0]).dim(1).value()));
  qc::QuantizedModel model = QC_TRY(qc::quantize(graph, *samples));
  std::cout << 100 * model.summary.int8Share() << "% of the multiply-adds are 8-bit\n";
  QC_TRY(qc::saveOnnx(graph, path + ".float.onnx"));
  return qc::saveOnnx(model.graph, path + ".int8.onnx");
}

} // namespace

int main(int count, char **arguments) { // NOLINT(bugprone-exception-escape): results are tested.
  qc::Status done = count == 2 ? convert(arguments[1]) : qc::invalidInput("usage: loader FILE");
  if (!done)
    std::cerr << done.error().message << '\n';
  return done ? 0 : 1;
}
