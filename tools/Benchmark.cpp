#include "Benchmark.h"

#include <chrono>
#include <random>

namespace qc::tools {
namespace {

struct Budget {
  size_t leastRuns;
  double milliseconds;
};
/// Compiles, fills caches and lets the processor's clock rise.
constexpr Budget warmUp{1, 200};
constexpr Budget measurement{5, 1000};

/// Each run's milliseconds, in rising order.
Result<std::vector<double>> timeRuns(Runner &runner, std::span<const Tensor> inputs,
                                     Budget budget) {
  using namespace std::chrono;
  std::vector<double> times;
  for (double spent = 0; spent < budget.milliseconds || times.size() < budget.leastRuns;) {
    QC_TRY(checkInterrupt());
    runner.reset(); // A cache would otherwise grow with the number of runs.
    auto start = steady_clock::now();
    QC_TRY(runner.run(inputs));
    spent += times.emplace_back(duration<double, std::milli>(steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

} // namespace

Result<std::vector<Tensor>> generateInputs(const Graph &graph,
                                           const std::vector<StatePair> &states) {
  ValueIds given = graph.inputs();
  std::erase_if(given, [&](ValueId id) {
    return std::ranges::count(states, graph.value(id).name, &StatePair::input) != 0;
  });
  std::set<std::string> batches, others;
  for (ValueId input : given) {
    const Type &type = graph.type(input);
    for (int axis = 0; axis < type.rank(); ++axis)
      type.dim(axis).collectSymbols(axis == 0 ? batches : others);
  }
  QC_TRY(requireFixedSizes(others, "--bench without --data"));
  DimBindings ones;
  for (const std::string &batch : batches)
    ones[batch] = 1;

  std::mt19937 engine;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<Tensor> inputs;
  for (ValueId input : given) {
    const Type &type = graph.type(input);
    Tensor &tensor = inputs.emplace_back(type.withShape(bindShape(type.shape(), ones)));
    if (type.kind() == ElemKind::Float32)
      std::ranges::generate(tensor.mutableValues<float>(), [&] { return uniform(engine); });
  }
  return inputs;
}

Status benchmark(Runner &runner, std::span<const Tensor> inputs, Job &job) {
  job.progress("Timing", 0, 0);
  QC_TRY(timeRuns(runner, inputs, warmUp));
  std::vector<double> times = QC_TRY(timeRuns(runner, inputs, measurement));
  double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;

  std::vector<Type> types;
  for (const Tensor &input : inputs)
    types.push_back(input.type());
  job.line("Time: median ", fixed(median, 3), " ms, fastest ", fixed(times.front(), 3), " ms (",
           times.size(), " runs on ", types.empty() ? "no inputs" : join(types), ")");
  job.json["median_ms"] = median;
  job.json["min_ms"] = times.front();
  job.json["runs"] = times.size();
  return {};
}

} // namespace qc::tools
