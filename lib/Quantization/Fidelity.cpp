// Runs two models side by side, and compares their outputs and the parts of those.
#include "Energies.h"
#include "FidelityMeter.h"
#include "SampleLoop.h"

#include "qc/Quantization/IoTypes.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Tensor/Codes.h"

#include <algorithm>
#include <cmath>

namespace qc {
namespace {

bool hasSizeFromData(const Graph &graph, ValueId value) {
  std::set<std::string> names;
  for (const Dim &dim : graph.type(value).shape())
    dim.collectSymbols(names);
  return !std::ranges::includes(graph.freeDims(), names);
}

/// Codes from which an output is only moved round all its parts with one scale.
Tensor asInOutput(const Tensor &values, const OutputPart &part, const Graph &quantized) {
  if (!part.isMoved || values.kind() != ElemKind::Float32)
    return values;
  ValueId value = quantized.outputs()[part.output].value;
  for (const Node *node = quantized.producer(value);
       node && !quantized.type(value).isQuantized() && !node->is("Concat") &&
       (node->is("Dequantize") || node->op->rule == QuantRule::PassesThrough);
       node = quantized.producer(value))
    value = node->operands[0];
  const Type &type = quantized.type(value);
  return type.isQuantized() && !type.quantization().axis
             ? quantizeTensor(values, type.quantization())
             : values;
}

} // namespace

FidelityMeter::FidelityMeter(const Graph &reference, RunOptions options,
                             std::span<const Sample> always)
    : reference_(&reference), options_(std::move(options)), parts_(findOutputParts(reference)),
      always_(always) {
  options_.compile.isReproducible = true;
}

Result<FidelityMeter> FidelityMeter::create(const Graph &reference, RunOptions options,
                                            std::span<const Sample> always) {
  FidelityMeter meter(reference, std::move(options), always);
  meter.shown_ = QC_TRY(meter.show(reference));
  return meter;
}

Result<FidelityMeter::Shown> FidelityMeter::show(Graph graph) const {
  // A name longer than every output's cannot be taken.
  std::string prefix = "#";
  for (const Output &output : graph.outputs())
    prefix.resize(std::max(prefix.size(), output.name.size()), '#');
  std::vector<std::optional<size_t>> positions;
  for (auto [output, part, isMoved] : parts_) {
    const Value &wanted = reference_->value(part);
    std::optional<ValueId> found = graph.findValue(wanted.name);
    if (!found)
      found = graph.findValue(wanted.name + "_quantized");
    if (part == reference_->outputs()[output].value) {
      positions.emplace_back(output);
    } else if (found && graph.type(*found).shape() == wanted.type.shape()) {
      positions.emplace_back(graph.outputs().size());
      QC_TRY(graph.addOutput(concat(prefix, positions.size()), *found));
    } else {
      positions.emplace_back();
    }
  }
  return Shown{
      QC_TRY(Runner::create(boundForSamples(std::move(graph), *reference_, always_), options_)),
      std::move(positions)};
}

Result<std::vector<Tensor>> FidelityMeter::referenceResults(const Sample &sample, size_t index) {
  constexpr int64_t mostBytes = 128 << 20;
  if (!shown_->runner)
    return kept_[index];
  if (sample.startsStream)
    shown_->runner->reset();
  std::vector<Tensor> results = QC_TRY(shown_->runner->run(sample.inputs));
  for (const Tensor &result : results)
    keptBytes_ += std::ssize(result.bytes());
  if (always_.empty() || keptBytes_ > mostBytes)
    kept_.clear();
  else
    kept_.push_back(results);
  if (!kept_.empty() && kept_.size() == always_.size())
    shown_->runner.reset();
  return results;
}

Result<std::vector<OutputFidelity>> FidelityMeter::measure(const Graph &quantized,
                                                           SampleSource &samples,
                                                           const Progress &progress,
                                                           const Watcher &watcher) {
  const std::vector<Output> &outputs = reference_->outputs();
  if (!std::ranges::equal(outputs, quantized.outputs(), {}, &Output::name, &Output::name))
    return invalidInput("the two models have different outputs");
  QC_TRY(reportProgress(progress, "compiling"));
  Shown other = QC_TRY(show(quantized));
  std::vector<Energies> ofOutputs(outputs.size()), ofParts(parts_.size());
  size_t index = 0;
  auto compare = [&](const Sample &sample) -> Status {
    std::span<const Tensor> inputs = sample.inputs;
    std::vector<Tensor> right = QC_TRY(referenceResults(sample, index++));
    std::vector<Tensor> ours = QC_TRY(
        other.runner->run(QC_TRY(adaptInputs(*reference_, quantized, inputs, options_.states))));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (right[i].extents() != ours[i].extents() &&
          !hasSizeFromData(*reference_, outputs[i].value))
        return invalidInput("output ", quote(outputs[i].name), " is ", right[i].type(),
                            " in one model and ", ours[i].type(), " in the other");
      ofOutputs[i].add(right[i], ours[i]);
    }
    for (size_t i = 0; i < parts_.size(); ++i)
      if (other.positions[i] >= outputs.size())
        ofParts[i].add(right[*shown_->positions[i]],
                       asInOutput(ours[*other.positions[i]], parts_[i], quantized));
    return watcher ? watcher(sample, right, ours) : Status();
  };
  QC_TRY(forEachSample(samples, {&*other.runner}, "comparing", progress, compare));

  std::vector<OutputFidelity> fidelities(outputs.size(), {.assuredSqnr = HUGE_VAL});
  for (size_t i = 0; i < parts_.size(); ++i) {
    OutputFidelity &fidelity = fidelities[parts_[i].output];
    bool isWhole = other.positions[i] == parts_[i].output;
    if (!other.positions[i])
      continue;
    const Energies &part = isWhole ? ofOutputs[parts_[i].output] : ofParts[i];
    fidelity.assuredSqnr = std::min(fidelity.assuredSqnr, part.assuredSqnr());
    if (double sqnr = part.judgedSqnr(); fidelity.worstPart.empty() || sqnr < fidelity.judgedSqnr) {
      fidelity.judgedSqnr = sqnr;
      fidelity.worstPart =
          isWhole ? outputs[parts_[i].output].name : reference_->value(parts_[i].value).name;
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (fidelities[i].worstPart.empty())
      fidelities[i] = {.judgedSqnr = ofOutputs[i].judgedSqnr(),
                       .worstPart = outputs[i].name,
                       .assuredSqnr = ofOutputs[i].assuredSqnr()};
    fidelities[i].name = outputs[i].name;
    fidelities[i].sqnr = ofOutputs[i].sqnr();
  }
  return fidelities;
}

Result<std::vector<OutputFidelity>> measureFidelity(const Graph &reference, const Graph &quantized,
                                                    SampleSource &samples,
                                                    const RunOptions &options,
                                                    const Progress &progress) {
  return guardMemory([&]() -> Result<std::vector<OutputFidelity>> {
    StandardFloats floats;
    return QC_TRY(FidelityMeter::create(reference, options)).measure(quantized, samples, progress);
  });
}

} // namespace qc
