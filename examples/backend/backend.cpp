// A backend of one's own. This one stands for a chip that multiplies only matrices of codes: it
// tells the quantizer what it can do, and has the interpreter play the chip.
#include <qc/qc.h>

#include <iostream>

namespace {

class MatrixChip : public qc::Backend {
public:
  qc::Support support(const qc::Graph &, const qc::Node &node, qc::ElemKind) const override {
    return node.is("Conv") ? qc::Support::None : qc::Support::Direct;
  }

  qc::Result<std::unique_ptr<qc::Executable>>
  compile(const qc::Graph &graph, const qc::CompileOptions &options) const override {
    qc::Graph fitted = QC_TRY(qc::fitToBackend(graph, *this));
    std::cout << "The chip gets " << fitted.nodes().size() << " nodes\n";
    return QC_TRY(qc::findBackend("interpreter"))->compile(fitted, options);
  }
};

qc::Status quantizeAndRun(const char *model, const char *data) {
  QC_TRY(qc::registerBackend("chip", std::make_shared<MatrixChip>()));
  qc::Graph graph = QC_TRY(qc::loadOnnx(model));
  std::unique_ptr<qc::SampleSource> samples = QC_TRY(qc::openSamples(data, graph));
  qc::QuantizedModel quantized = QC_TRY(qc::quantize(graph, *samples, {.backend = "chip"}));
  for (const auto &[node, reason] : quantized.summary.leftInFloat)
    std::cout << node << " stays in float: " << reason << '\n';

  qc::Runner runner = QC_TRY(qc::Runner::create(quantized.graph, {.backend = "chip"}));
  samples->rewind();
  qc::Tensor result = QC_TRY(runner.run(QC_TRY(samples->next())->inputs))[0];
  std::cout << "The first result: " << qc::join(result.toVector<float>()) << '\n';
  return {};
}

} // namespace

int main(int count, char **arguments) { // NOLINT(bugprone-exception-escape): results are tested.
  qc::Status done = count == 3 ? quantizeAndRun(arguments[1], arguments[2])
                               : qc::invalidInput("usage: backend MODEL.onnx SAMPLES");
  if (!done)
    std::cerr << done.error().message << '\n';
  return done ? 0 : 1;
}
