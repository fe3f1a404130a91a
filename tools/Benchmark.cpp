#include "Benchmark.h"

#include "qc/Backends/KernelProfile.h"
#include "qc/Graph/Ports.h"

#include <chrono>
#include <iomanip>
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
Result<std::vector<double>> timeRuns(Runner &runner, Budget budget,
                                     const std::function<Status()> &run) {
  using namespace std::chrono;
  std::vector<double> times;
  for (double spent = 0; spent < budget.milliseconds || times.size() < budget.leastRuns;) {
    QC_TRY(checkInterrupt());
    runner.reset(); // A cache would otherwise grow with the number of runs.
    auto start = steady_clock::now();
    QC_TRY(run());
    spent += times.emplace_back(duration<double, std::milli>(steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

std::string kernelRow(std::string_view median, std::string_view least, std::string_view rate,
                      std::string_view rest) {
  return concat(std::setw(10), median, std::setw(11), least, std::setw(9), rate, "  ", rest);
}

/// A fused kernel is shown by its first and last results.
std::string describe(const KernelTime &kernel) {
  const std::vector<std::string> &names = kernel.results;
  return concat(kernel.algorithm, names.empty() ? "" : ": " + quote(names.front()),
                names.size() > 1 ? " to " + quote(names.back()) : "");
}

Status reportKernels(Runner &runner, std::span<const Tensor> inputs, Job &job) {
  KernelProfile profile;
  QC_TRY(timeRuns(runner, measurement, [&]() -> Status {
    profile.add(QC_TRY(runner.runTimed(inputs)));
    return {};
  }));
  auto addRow = [&](const KernelSummary &summary) {
    const auto &[kernel, least] = summary;
    double rate = least > 0 ? kernel.multiplyAdds / least : 0;
    job.line(kernelRow(fixed(kernel.seconds * 1e6, 1), fixed(least * 1e6, 1),
                       rate > 0 ? fixed(rate / 1e9, 1) : "", describe(kernel)));
    return rate;
  };
  job.line(kernelRow("median us", "least us", "GMAC/s", "kernel"));
  job.json["kernels"] = Json::array();
  KernelSummary total{{.algorithm = "all"}, 0};
  for (const KernelSummary &summary : profile.summarize()) {
    const KernelTime &kernel = summary.typical;
    job.json["kernels"].push_back({{"results", kernel.results},
                                   {"algorithm", kernel.algorithm},
                                   {"median_ms", kernel.seconds * 1e3},
                                   {"min_ms", summary.leastSeconds * 1e3},
                                   {"multiply_adds", kernel.multiplyAdds},
                                   {"multiply_adds_per_second", addRow(summary)}});
    total.typical.seconds += kernel.seconds;
    total.typical.multiplyAdds += kernel.multiplyAdds;
    total.leastSeconds += summary.leastSeconds;
  }
  addRow(total);
  return {};
}

} // namespace

Result<std::vector<Tensor>> generateInputs(const Graph &graph,
                                           const std::vector<StatePair> &states) {
  ValueIds given = givenInputs(graph, states);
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

Status benchmark(const RunRequest &request, Runner &runner, std::span<const Tensor> inputs,
                 Job &job) {
  job.progress("Timing", 0, 0);
  auto run = [&]() -> Status {
    QC_TRY(runner.run(inputs));
    return {};
  };
  QC_TRY(timeRuns(runner, warmUp, run));
  if (request.perKernel)
    QC_TRY(reportKernels(runner, inputs, job));
  std::vector<double> times = QC_TRY(timeRuns(runner, measurement, run));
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
