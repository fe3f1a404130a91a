#include "qc/Quantization/Profiler.h"

#include "ChannelAxes.h"
#include "SampleLoop.h"
#include "Statistics.h"

#include "qc/Support/StandardFloats.h"
#include "qc/Transforms/Transforms.h"

#include <unordered_set>

namespace qc {
namespace {

struct Watched {
  std::string name;
  const Graph *owner; ///< The graph or the body that holds the value.
  /// A body's input is the outer operand, which is shown whether or not the body runs.
  bool isResult;
  TensorStatistics statistics;
};

Result<std::vector<Watched>> watchValues(const Graph &root) {
  std::vector<Watched> watched;
  forEachGraph(root, [&](const Graph &graph) {
    std::vector<std::optional<int>> channelAxes = findChannelAxes(graph);
    for (size_t i = 0; i < graph.values().size(); ++i)
      if (const Value &value = graph.values()[i];
          !value.constant && value.type.kind() == ElemKind::Float32)
        watched.push_back(
            {value.name, &graph, value.producer.has_value(), TensorStatistics(channelAxes[i])});
  });
  std::unordered_set<std::string_view> names;
  for (const Watched &each : watched)
    if (!names.insert(each.name).second)
      return invalidInput("two values have the name ", quote(each.name),
                          ", so the graph must be prepared first");
  return watched;
}

} // namespace

Result<Profile> profile(const Graph &graph, SampleSource &samples, const ProfileOptions &options,
                        const Progress &progress) {
  return guardMemory([&]() -> Result<Profile> {
    StandardFloats floats;
    Graph widened = QC_TRY(widenHalves(graph));
    std::vector<Watched> watched = QC_TRY(watchValues(widened));
    if (options.tensors) {
      std::unordered_set<std::string_view> wanted(options.tensors->begin(), options.tensors->end());
      std::erase_if(watched, [&](const Watched &each) { return !wanted.contains(each.name); });
    }
    RunOptions run = options.run;
    run.compile.isReproducible = true;
    run.compile.observed.clear();
    for (const Watched &each : watched)
      run.compile.observed.push_back(each.name);

    Runner runner = QC_TRY(Runner::create(widened, run));
    std::unordered_set<const Graph *> reached = {&widened};
    int64_t sampleIndex = 0;
    Observer observer = [&](size_t i, const TensorView &view) {
      watched[i].statistics.add(view);
      if (options.alsoObserve)
        options.alsoObserve(sampleIndex, watched[i].name, view);
      if (watched[i].isResult)
        reached.insert(watched[i].owner);
    };
    Profile result;
    result.sampleCount = QC_TRY(forEachSample(samples, {&runner}, "profiling", progress,
                                              [&](std::span<const Tensor> inputs) -> Status {
                                                QC_TRY(runner.run(inputs, observer));
                                                ++sampleIndex;
                                                return {};
                                              }));
    result.modelDigest = options.modelDigest.empty() ? digestOfGraph(graph) : options.modelDigest;
    result.imageRecipe = options.imageRecipe;
    for (Watched &each : watched)
      if (reached.contains(each.owner))
        result.tensors[each.name] = std::move(each.statistics).finish();
    return result;
  });
}

} // namespace qc
