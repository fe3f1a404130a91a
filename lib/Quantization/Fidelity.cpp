#include "qc/Quantization/Fidelity.h"

#include "SampleLoop.h"

#include "qc/Quantization/IoTypes.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Tensor/Codes.h"

#include <cmath>
#include <limits>

namespace qc {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<double> realValues(const Tensor &tensor) {
  return (tensor.type().isQuantized() ? dequantizeTensor(tensor) : tensor).toVector<double>();
}

class Energies {
public:
  void add(const Tensor &reference, const Tensor &actual) {
    std::vector<double> right = realValues(reference);
    std::vector<double> ours = realValues(actual);
    // Where the size depends on the data, what only one side has is all error.
    right.resize(std::max(right.size(), ours.size()));
    ours.resize(right.size());
    for (size_t i = 0; i < right.size(); ++i) {
      if (std::isfinite(right[i]) && std::isfinite(ours[i])) {
        signal_ += right[i] * right[i];
        noise_ += (ours[i] - right[i]) * (ours[i] - right[i]);
      } else if (right[i] != ours[i] && !(std::isnan(right[i]) && std::isnan(ours[i]))) {
        noise_ = infinity;
      }
    }
  }

  double sqnr() const {
    if (noise_ == 0)
      return infinity;
    return noise_ == infinity ? -infinity : 10 * std::log10(signal_ / noise_);
  }

private:
  double signal_ = 0;
  double noise_ = 0;
};

bool hasSizeFromData(const Graph &graph, ValueId value) {
  std::set<std::string> names;
  for (const Dim &dim : graph.type(value).shape())
    dim.collectSymbols(names);
  return !std::ranges::includes(graph.freeDims(), names);
}

} // namespace

Result<std::vector<OutputFidelity>> measureFidelity(const Graph &reference, const Graph &quantized,
                                                    SampleSource &samples,
                                                    const RunOptions &options,
                                                    const Progress &progress) {
  const std::vector<Output> &outputs = reference.outputs();
  if (!std::ranges::equal(outputs, quantized.outputs(), {}, &Output::name, &Output::name))
    return invalidInput("the two models have different outputs");
  return guardMemory([&]() -> Result<std::vector<OutputFidelity>> {
    StandardFloats floats;
    RunOptions run = options;
    run.compile.isReproducible = true;
    Runner referenceRunner = QC_TRY(Runner::create(reference, run));
    Runner quantizedRunner = QC_TRY(Runner::create(quantized, run));
    std::vector<Energies> energies(outputs.size());
    auto compare = [&](std::span<const Tensor> inputs) -> Status {
      std::vector<Tensor> right = QC_TRY(referenceRunner.run(inputs));
      std::vector<Tensor> ours = QC_TRY(
          quantizedRunner.run(QC_TRY(adaptInputs(reference, quantized, inputs, run.states))));
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (right[i].extents() != ours[i].extents() &&
            !hasSizeFromData(reference, outputs[i].value))
          return invalidInput("output ", quote(outputs[i].name), " is ", right[i].type(),
                              " in one model and ", ours[i].type(), " in the other");
        energies[i].add(right[i], ours[i]);
      }
      return {};
    };
    QC_TRY(forEachSample(samples, {&referenceRunner, &quantizedRunner}, "comparing", progress,
                         compare));
    std::vector<OutputFidelity> fidelities(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      fidelities[i] = {outputs[i].name, energies[i].sqnr()};
    return fidelities;
  });
}

} // namespace qc
