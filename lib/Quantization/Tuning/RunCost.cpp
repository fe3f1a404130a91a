#include "Tuning/RunCost.h"

#include "qc/Backends/Runner.h"
#include "qc/Graph/Rewriter.h"

namespace qc {
namespace {

double multiplyAddsOf(const Graph &graph) {
  constexpr double perWeight = 8;
  double cost = 0;
  for (const Site &site : findSites(graph, {}))
    cost +=
        site.multiplyAdds + (site.hasWeights() ? perWeight * site.factor(1).constant->size() : 0);
  return cost;
}

/// The times are rough, so only a clear saving counts.
bool isQuickerToInterpret(const Graph &graph, double multiplyAdds, int64_t runs) {
  // All in microseconds.
  constexpr double compilingNode = 1000, leastSaving = 5e5;
  constexpr double perNode = 5, perElement = 0.05, perMultiplyAdd = 0.002;
  double run = perMultiplyAdd * multiplyAdds;
  for (const Node &node : graph.nodes()) {
    run += perNode;
    for (const ValueIds *values : {&node.operands, &node.results})
      for (ValueId value : *values) {
        if (!node.bodies.empty() || !graph.type(value).isStatic())
          return false;
        run += graph.constant(value) ? 0 : perElement * graph.type(value).elementCount();
      }
  }
  return runs > 0 && run * runs + leastSaving < compilingNode * graph.nodes().size();
}

} // namespace

Result<RunCost> costOfRun(const Graph &graph, SampleSource &samples) {
  samples.rewind();
  std::optional<Sample> first = QC_TRY(samples.next());
  if (!first)
    return invalidInput("there are no samples");
  // Inputs that do not fit are reported when they are run.
  std::optional<Graph> bound;
  if (Result<DimBindings> sizes = matchInputs(graph, first->inputs); sizes && !sizes->empty())
    if (Result<Graph> tried = bindDims(graph, *sizes))
      bound = std::move(tried).take();
  const Graph &sized = bound ? *bound : graph;
  double multiplyAdds = multiplyAddsOf(sized);
  return RunCost{multiplyAdds, isQuickerToInterpret(sized, multiplyAdds, samples.expectedCount())};
}

} // namespace qc
