#include "qc/Quantization/Comparison.h"

#include "FidelityMeter.h"
#include "Layers.h"
#include "OutputTally.h"

#include "qc/Support/StandardFloats.h"
#include "qc/Transforms/Transforms.h"

#include <iomanip>

namespace qc {
namespace {

std::string namesOfInputs(const Graph &graph) {
  std::vector<std::string> names;
  for (ValueId input : graph.inputs())
    names.push_back(quote(graph.value(input).name));
  return join(names);
}

Status checkPair(const Graph &reference, const Graph &quantized) {
  if (reference.hasQuantizedValues() && !quantized.hasQuantizedValues())
    return invalidInput("the first model is quantized and the second is not; swap them");
  if (namesOfInputs(reference) != namesOfInputs(quantized))
    return invalidInput("the two models have different inputs: ", namesOfInputs(reference),
                        " against ", namesOfInputs(quantized));
  return {};
}

Result<Comparison> compareOutputs(const Graph &reference, const Graph &quantized,
                                  SampleSource &samples, const CompareOptions &options,
                                  const Progress &progress) {
  OutputTally tally = QC_TRY(OutputTally::create(reference, options));
  QC_TRY(reportProgress(progress, "compiling"));
  FidelityMeter meter = QC_TRY(FidelityMeter::create(reference, options.run));
  return tally.finish(QC_TRY(
      meter.measure(quantized, samples, progress, std::bind_front(&OutputTally::add, &tally))));
}

} // namespace

Result<Comparison> compare(const Graph &reference, const Graph &quantized, SampleSource &samples,
                           const CompareOptions &options, const Progress &progress) {
  return guardMemory([&]() -> Result<Comparison> {
    StandardFloats floats;
    QC_TRY(checkPair(reference, quantized));
    Comparison comparison =
        QC_TRY(compareOutputs(reference, quantized, samples, options, progress));
    if (!options.withLayers)
      return comparison;
    // The quantizer works on a float16 model in float32.
    Graph wide = QC_TRY(widenHalves(reference)), wideQuantized = QC_TRY(widenHalves(quantized));
    MatchedModels models{wide, wideQuantized, matchTensors(wide, wideQuantized), options.run};
    comparison.layers.resize(models.matches.size());
    if (!models.matches.empty()) {
      QC_TRY(measureLayers(models, samples, comparison.layers, progress));
      QC_TRY(reportProgress(progress, "timing layers"));
      QC_TRY(describeLayers(models, samples, comparison.layers));
    }
    return comparison;
  });
}

std::vector<const LayerComparison *> Comparison::worstLayers(size_t count) const {
  std::vector<const LayerComparison *> worst;
  for (const LayerComparison &layer : layers)
    if (layer.causedSqnr < HUGE_VAL)
      worst.push_back(&layer);
  std::ranges::sort(worst, {},
                    [](const auto *layer) { return std::pair(layer->causedSqnr, layer); });
  worst.resize(std::min(worst.size(), count));
  return worst;
}

std::string formatDecibels(double ratio) {
  return ratio == HUGE_VAL ? "exact" : concat(std::fixed, std::setprecision(1), ratio);
}

std::string formatShare(double share) {
  if (share == 0)
    return "0";
  return share < 1e-5
             ? "<0.001%"
             : concat(std::fixed, std::setprecision(share < 0.01 ? 3 : 1), 100 * share, "%");
}

std::string formatOps(const LayerComparison &layer) {
  constexpr size_t mostShown = 3;
  auto computes = [](const LayerComparison::Member &member) {
    const OpDef *op = findOp(member.op);
    return !op || op->rule != QuantRule::PassesThrough;
  };
  // The last op and those that compute say the most about a long layer.
  std::vector<std::string> ops;
  for (const LayerComparison::Member &member : layer.members)
    if (layer.members.size() <= mostShown || computes(member) || &member == &layer.members.back())
      ops.push_back(member.op);
  ops.resize(std::min(ops.size(), mostShown));
  if (ops.size() < layer.members.size())
    ops.push_back(concat("+", layer.members.size() - ops.size()));
  return ops.empty() ? "input" : join(ops, " ");
}

} // namespace qc
