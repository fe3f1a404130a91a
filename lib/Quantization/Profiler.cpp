#include "qc/Quantization/Profiler.h"

#include "ChannelAxes.h"
#include "Lanes.h"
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
  std::optional<int> channelAxis;
  /// Otherwise it is watched only to learn whether its body runs.
  bool isRecorded = true;
};

Result<std::vector<Watched>> watchValues(const Graph &root) {
  std::vector<Watched> watched;
  forEachGraph(root, [&](const Graph &graph) {
    std::vector<std::optional<int>> channelAxes = findChannelAxes(graph);
    for (size_t i = 0; i < graph.values().size(); ++i)
      if (const Value &value = graph.values()[i];
          !value.constant && value.type.kind() == ElemKind::Float32)
        watched.push_back({value.name, &graph, value.producer.has_value(), channelAxes[i]});
  });
  std::unordered_set<std::string_view> names;
  for (const Watched &each : watched)
    if (!names.insert(each.name).second)
      return invalidInput("two values have the name ", quote(each.name),
                          ", so the graph must be prepared first");
  return watched;
}

void keepOnly(std::vector<Watched> &watched, const std::vector<std::string> &names,
              const Graph &root) {
  std::unordered_set<std::string_view> wanted(names.begin(), names.end());
  std::unordered_set<const Graph *> doubtful;
  for (Watched &each : watched) {
    each.isRecorded = wanted.contains(each.name);
    if (each.isRecorded && each.owner != &root)
      doubtful.insert(each.owner);
  }
  std::erase_if(watched, [&](const Watched &each) {
    return !each.isRecorded && !(each.isResult && doubtful.contains(each.owner));
  });
}

/// What one lane has seen.
struct Tally {
  std::vector<TensorStatistics> statistics;
  std::unordered_set<const Graph *> reachedBodies;
};

Status fillTensors(Profile &profile, const Graph &root, const std::vector<Watched> &watched,
                   std::vector<Tally> tallies) {
  for (size_t i = 0; i < watched.size(); ++i) {
    bool isReached = std::ranges::any_of(tallies, [&](const Tally &tally) {
      return watched[i].owner == &root || tally.reachedBodies.contains(watched[i].owner);
    });
    bool mayCount = profile.shard && !tallies.empty() && !watched[i].isResult;
    if (!watched[i].isRecorded || (!isReached && !mayCount))
      continue;
    TensorProfile &tensor = profile.tensors[watched[i].name];
    for (Tally &tally : tallies)
      QC_TRY(mergeTensor(tensor, std::move(tally.statistics[i]).finish()));
    tensor.isReached = isReached;
  }
  return {};
}

} // namespace

Result<Profile> profile(const Graph &graph, SampleSource &samples, const ProfileOptions &options,
                        const Progress &progress) {
  return guardMemory([&]() -> Result<Profile> {
    StandardFloats floats;
    Graph widened = QC_TRY(widenHalves(graph));
    std::vector<Watched> watched = QC_TRY(watchValues(widened));
    if (options.tensors)
      keepOnly(watched, *options.tensors, widened);
    RunOptions run = options.run;
    run.compile.isReproducible = true;
    run.compile.observed.clear();
    Tally blank;
    for (const Watched &each : watched) {
      run.compile.observed.push_back(each.name);
      blank.statistics.emplace_back(each.channelAxis);
    }

    Lanes lanes(samples, widened, run);
    if (lanes.size() == 0 && !options.shard)
      return invalidInput("there are no samples");
    std::vector<Tally> tallies(lanes.size(), blank);
    auto observe = [&](size_t lane, size_t i, const TensorView &view) {
      bool isInBody = watched[i].owner != &widened;
      if (isInBody && watched[i].isResult)
        tallies[lane].reachedBodies.insert(watched[i].owner);
      if (!watched[i].isRecorded)
        return;
      tallies[lane].statistics[i].add(view);
      if (options.alsoObserve)
        lanes.inSampleOrder(lane, i, !isInBody, [&](int64_t sampleIndex) {
          options.alsoObserve(sampleIndex, watched[i].name, view);
        });
    };
    Profile result{.imageRecipe = options.imageRecipe, .shard = options.shard};
    result.sampleCount = QC_TRY(lanes.run(observe, "profiling", progress));
    result.modelDigest = options.modelDigest.empty() ? digestOfGraph(graph) : options.modelDigest;
    QC_TRY(fillTensors(result, widened, watched, std::move(tallies)));
    return result;
  });
}

} // namespace qc
