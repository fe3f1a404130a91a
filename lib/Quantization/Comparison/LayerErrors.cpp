// Tells the error that each layer causes from the one that it inherits.
//
// Three graphs run on each sample: the float model, the quantized one, and a probe. The probe is
// the float model cut at every matched tensor, with the quantized model's tensor fed in at each
// cut. So one run of it gives what every float layer makes of its quantized twin's inputs.
#include "LayerTally.h"
#include "Layers.h"
#include "Parallel.h"
#include "SampleLoop.h"

#include "qc/Graph/Ports.h"
#include "qc/Quantization/IoTypes.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Tensor/Codes.h"

namespace qc {
namespace {

/// Gives the position of the new output.
Result<size_t> expose(Graph &graph, ValueId value, const std::string &prefix) {
  size_t position = graph.outputs().size();
  QC_TRY(graph.addOutput(concat(prefix, position), value));
  return position;
}

/// No output's name starts with it.
std::string freePrefix(const Graph &graph) {
  size_t longest = 0;
  for (const Output &output : graph.outputs())
    longest = std::max(longest, std::min(output.name.find_first_not_of('#'), output.name.size()));
  return std::string(longest + 1, '#');
}

/// Its inputs are those of `graph` and then one for each match, and each match is an output.
Result<Graph> probeOf(const Graph &graph, const std::vector<Match> &matches) {
  Graph probe;
  std::vector<std::optional<ValueId>> made(graph.values().size()), fed(made.size());
  auto addInput = [&](ValueId id) {
    return probe.addInput(concat(probe.inputs().size()), graph.type(id));
  };
  for (ValueId input : graph.inputs())
    made[indexOf(input)] = QC_TRY(addInput(input));
  for (const Match &match : matches)
    fed[indexOf(match.reference)] = QC_TRY(addInput(match.reference));
  for (const Node &node : graph.nodes()) {
    NodeSpec spec = graph.specOf(node);
    for (ValueId &operand : spec.operands) {
      size_t index = indexOf(operand);
      if (const Value &value = graph.value(operand); !made[index])
        made[index] = probe.addConstant(value.name, *value.constant);
      operand = fed[index].value_or(*made[index]);
    }
    const Node *copy = probe.producer(QC_TRY(probe.addNode(std::move(spec))));
    for (size_t i = 0; i < node.results.size(); ++i)
      made[indexOf(node.results[i])] = copy->results[i];
  }
  for (const Match &match : matches)
    QC_TRY(expose(probe, *made[indexOf(match.reference)], "#"));
  return probe;
}

Tensor asReal(const Tensor &tensor) {
  return tensor.type().isQuantized() ? dequantizeTensor(tensor) : tensor;
}

class LayerMeter {
public:
  explicit LayerMeter(const MatchedModels &models) : models_(models) {}

  Status compile() {
    Graph reference = models_.reference, quantized = models_.quantized;
    std::string prefix = std::max(freePrefix(reference), freePrefix(quantized));
    for (ValueId input : reference.inputs())
      inputs_.push_back(QC_TRY(expose(reference, input, prefix)));
    for (const Match &match : models_.matches) {
      Layer &layer = layers_.emplace_back(Layer{LayerTally(match, models_.quantized)});
      layer.reference = QC_TRY(expose(reference, match.reference, prefix));
      layer.anchor = QC_TRY(expose(quantized, match.anchor.value, prefix));
      if (layer.tally.readsCodes())
        layer.codes = QC_TRY(expose(quantized, match.codes->value, prefix));
      layer.isState = !reference.producer(match.reference) &&
                      isStateInput(models_.run.states, reference.value(match.reference).name);
    }
    Graph probe = QC_TRY(probeOf(models_.reference, models_.matches));
    std::array graphs = {std::move(reference), std::move(quantized), std::move(probe)};
    std::array<std::optional<Result<Runner>>, 3> runners;
    forEachInParallel(3, models_.run.compile.threads, [&](int64_t i) {
      // With the same float arithmetic, a layer that stayed in float causes exactly no error.
      RunOptions run = models_.run;
      run.compile.isReproducible = true;
      if (i == 2)
        run.states.clear();
      runners[i] = Runner::create(std::move(graphs[i]), run);
    });
    reference_ = QC_TRY(std::move(*runners[0]));
    quantized_ = QC_TRY(std::move(*runners[1]));
    probe_ = QC_TRY(std::move(*runners[2]));
    return {};
  }

  /// A fit rests on those of the layers before it, so the first samples are run a few times.
  Status learnFactors(SampleSource &samples, const Progress &progress) {
    constexpr int rounds = 3;
    constexpr int64_t valuesWanted = 64, mostSamples = 16;
    if (std::ranges::none_of(layers_, [](const Layer &layer) { return layer.tally.isFitted(); }))
      return {};
    for (int round = 0; round <= rounds; ++round) {
      for (Layer &layer : layers_)
        layer.tally.doubt();
      int64_t count = round == 0 ? 1 : std::min(ceilDiv(valuesWanted, fewestValues_), mostSamples);
      QC_TRY(pass(*firstSamples(samples, count), false, "fitting factors", progress));
    }
    return {};
  }

  Status pass(SampleSource &samples, bool measures, std::string_view stage,
              const Progress &progress) {
    QC_TRY(forEachSample(samples, {&*reference_, &*quantized_}, stage, progress,
                         [&](std::span<const Tensor> inputs) { return add(inputs, measures); }));
    return {};
  }

  void describe(std::span<LayerComparison> layers) const {
    for (size_t i = 0; i < layers.size(); ++i)
      layers_[i].tally.describe(layers[i]);
  }

private:
  struct Layer {
    LayerTally tally;
    /// Positions among the outputs.
    size_t reference = 0, anchor = 0;
    std::optional<size_t> codes;
    bool isState = false;
  };

  Status add(std::span<const Tensor> inputs, bool measures) {
    std::vector<Tensor> right = QC_TRY(reference_->run(inputs));
    std::vector<Tensor> ours = QC_TRY(quantized_->run(
        QC_TRY(adaptInputs(models_.reference, models_.quantized, inputs, models_.run.states))));
    int64_t valueCount = QC_TRY(checkShapes(right, ours));
    // Threads cost more than a stream's tiny step does.
    int threads = valueCount < (1 << 18) ? 1 : models_.run.compile.threads;

    std::vector<Tensor> fed(inputs_.size() + layers_.size());
    std::ranges::transform(inputs_, fed.begin(), [&](size_t position) { return right[position]; });
    std::vector<LayerResults> results(layers_.size());
    forEachInParallel(std::ssize(layers_), threads, [&](int64_t i) {
      Layer &layer = layers_[i];
      results[i] = {right[layer.reference], asReal(std::exchange(ours[layer.anchor], {})),
                    layer.codes ? asReal(ours[*layer.codes]) : Tensor()};
      fed[inputs_.size() + i] = layer.tally.handOn(results[i]);
    });
    std::vector<Tensor> local = QC_TRY(probe_->run(fed));
    forEachInParallel(std::ssize(layers_), threads, [&](int64_t i) {
      // A state's error comes from the step before.
      results[i].local = layers_[i].isState ? fed[inputs_.size() + i] : local[i];
      layers_[i].tally.learn(results[i]);
      if (measures)
        layers_[i].tally.measure(results[i]);
    });
    return {};
  }

  /// Gives the number of values in all layers.
  Result<int64_t> checkShapes(std::span<const Tensor> right, std::span<const Tensor> ours) {
    int64_t valueCount = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Match &match = models_.matches[i];
      const Tensor &tensor = right[layers_[i].reference];
      for (size_t position : {layers_[i].anchor, layers_[i].codes.value_or(layers_[i].anchor)})
        if (ours[position].type().shape() != tensor.type().shape())
          return invalidInput("tensor ", quote(models_.reference.value(match.reference).name),
                              " is ", tensor.type(), " in one model and ", ours[position].type(),
                              " in the other, so only the outputs can be compared");
      valueCount += tensor.size();
      if (layers_[i].tally.isFitted() && tensor.size() > 0)
        fewestValues_ =
            std::min(fewestValues_, tensor.size() / tensor.extents()[*match.channelAxis]);
    }
    return valueCount;
  }

  const MatchedModels &models_;
  std::vector<size_t> inputs_; // Where the float model shows them, states included.
  std::vector<Layer> layers_;
  std::optional<Runner> reference_, quantized_, probe_;
  int64_t fewestValues_ = INT64_MAX; // That one sample has in a rescaled channel.
};

} // namespace

Status measureLayers(const MatchedModels &models, SampleSource &samples,
                     std::span<LayerComparison> layers, const Progress &progress) {
  LayerMeter meter(models);
  QC_TRY(reportProgress(progress, "compiling"));
  QC_TRY(meter.compile());
  QC_TRY(meter.learnFactors(samples, progress));
  QC_TRY(meter.pass(samples, true, "comparing layers", progress));
  meter.describe(layers);
  return {};
}

} // namespace qc
