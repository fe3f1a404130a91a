#include "qc/Quantization/Profiler.h"

#include "ChannelAxes.h"
#include "SampleLoop.h"
#include "Statistics.h"

namespace qc {

Result<Profile> profile(const Graph &graph, SampleSource &samples, const ProfileOptions &options,
                        const Progress &progress) {
  return guardMemory([&]() -> Result<Profile> {
    RunOptions run = options.run;
    std::vector<std::string> &names = run.compile.observed;
    names.clear();
    std::vector<TensorStatistics> statistics;
    std::vector<std::optional<int>> channelAxes = findChannelAxes(graph);
    for (size_t i = 0; i < graph.values().size(); ++i) {
      const Value &value = graph.values()[i];
      if (!value.constant && value.type.kind() == ElemKind::Float32) {
        names.push_back(value.name);
        statistics.emplace_back(channelAxes[i]);
      }
    }

    Runner runner = QC_TRY(Runner::create(graph, run));
    Observer observer = [&](size_t i, const TensorView &view) { statistics[i].add(view); };
    Profile result;
    result.sampleCount = QC_TRY(forEachSample(samples, {&runner}, "profiling", progress,
                                              [&](std::span<const Tensor> inputs) -> Status {
                                                QC_TRY(runner.run(inputs, observer));
                                                return {};
                                              }));
    result.modelDigest = options.modelDigest.empty() ? digestOfGraph(graph) : options.modelDigest;
    result.imageRecipe = options.imageRecipe;
    for (size_t i = 0; i < names.size(); ++i)
      result.tensors[names[i]] = std::move(statistics[i]).finish();
    return result;
  });
}

} // namespace qc
