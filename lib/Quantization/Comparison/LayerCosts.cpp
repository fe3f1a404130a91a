// Says what each layer is made of, in what precision it runs and how long it takes.
#include "Layers.h"
#include "Products.h"

#include "qc/Backends/KernelProfile.h"
#include "qc/Quantization/IoTypes.h"
#include "qc/Transforms/Transforms.h"

#include <chrono>

namespace qc {
namespace {

using Owners = std::vector<std::optional<size_t>>;

/// Signed and unsigned codes differ only in their offset.
std::string precisionOf(const Type &type) {
  if (!type.isQuantized() && isFloat(type.kind()))
    return "float";
  return concat("int",
                type.isQuantized() && type.quantization().isFourBit ? 4 : 8 * sizeOf(type.kind()));
}

void addPrecisions(const Graph &graph, const Node &node, std::set<std::string> &precisions) {
  if (factorCount(node) > 0) {
    std::string input = precisionOf(graph.type(node.operands[0]));
    std::string weights = precisionOf(graph.type(node.operands[1]));
    precisions.insert(input == weights ? input : concat(input, " x ", weights));
  }
  for (const std::shared_ptr<const Graph> &body : node.bodies)
    for (const Node &inner : body->nodes())
      addPrecisions(*body, inner, precisions);
}

void findMembers(const MatchedModels &models, std::span<LayerComparison> layers) {
  const Graph &graph = models.reference;
  ValueIds ends;
  for (const Match &match : models.matches) {
    layers[ends.size()].name = graph.value(match.reference).name;
    ends.push_back(match.reference);
  }
  Owners owners = layersOfValues(graph, ends);
  for (const Node &node : graph.nodes()) {
    std::set<size_t> served;
    for (ValueId result : node.results)
      if (std::optional<size_t> layer = owners[indexOf(result)];
          layer && served.insert(*layer).second)
        layers[*layer].members.push_back(
            {node.op->name, node.name.empty() ? graph.value(node.result()).name : node.name});
  }
}

void findPrecisions(const MatchedModels &models, const Owners &owners,
                    std::span<LayerComparison> layers) {
  std::vector<std::set<std::string>> precisions(layers.size());
  for (const Node &node : models.quantized.nodes())
    if (std::optional<size_t> layer = owners[indexOf(node.result())])
      addPrecisions(models.quantized, node, precisions[*layer]);
  for (size_t i = 0; i < layers.size(); ++i)
    layers[i].precision = precisions[i].empty()
                              ? precisionOf(models.quantized.type(models.matches[i].anchor.value))
                              : join(precisions[i]);
}

Result<std::vector<KernelSummary>> timeKernels(const MatchedModels &models, const Sample &sample) {
  using namespace std::chrono;
  constexpr int leastRuns = 3, mostRuns = 101;
  Runner runner = QC_TRY(Runner::create(models.quantized, models.run));
  std::vector<Tensor> inputs =
      QC_TRY(adaptInputs(models.reference, models.quantized, sample.inputs, models.run.states));
  QC_TRY(runner.run(inputs));
  KernelProfile profile;
  auto end = steady_clock::now() + 300ms;
  for (int run = 0; run < leastRuns || (run < mostRuns && steady_clock::now() < end); ++run) {
    runner.reset();
    Result<std::vector<KernelTime>> times = runner.runTimed(inputs);
    // Not every backend can time its kernels.
    if (!times && times.error().kind == ErrorKind::Unsupported)
      break;
    profile.add(QC_TRY(std::move(times)));
  }
  return profile.summarize();
}

/// Gives each kernel to the layer of its product, or else to that of its last result.
void shareTimes(const Graph &graph, const Owners &owners, std::span<const KernelSummary> kernels,
                std::span<LayerComparison> layers) {
  struct Place {
    size_t layer;
    bool isProduct;
  };
  std::unordered_map<std::string_view, Place> places;
  for (const Node &node : graph.nodes()) {
    std::optional<size_t> layer = owners[indexOf(node.result())];
    if (!layer)
      continue;
    for (ValueId result : node.results)
      places[graph.value(result).name] = {*layer, factorCount(node) > 0};
    for (const std::shared_ptr<const Graph> &body : node.bodies)
      forEachGraph(*body, [&](const Graph &inner) {
        for (const Value &value : inner.values())
          places.try_emplace(value.name, *layer, false);
      });
  }
  for (const KernelSummary &kernel : kernels) {
    std::optional<Place> chosen;
    for (const std::string &name : kernel.typical.results)
      if (places.contains(name) && !(chosen && chosen->isProduct))
        chosen = places.at(name);
    if (chosen)
      layers[chosen->layer].seconds += kernel.typical.seconds;
  }
}

} // namespace

Status describeLayers(const MatchedModels &models, SampleSource &samples,
                      std::span<LayerComparison> layers) {
  ValueIds anchors;
  for (const Match &match : models.matches)
    anchors.push_back(match.anchor.value);
  Owners owners = layersOfValues(models.quantized, anchors);
  findMembers(models, layers);
  findPrecisions(models, owners, layers);
  samples.rewind();
  if (std::optional<Sample> first = QC_TRY(samples.next()))
    shareTimes(models.quantized, owners, QC_TRY(timeKernels(models, *first)), layers);
  return {};
}

} // namespace qc
