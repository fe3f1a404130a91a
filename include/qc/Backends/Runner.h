// Runs a graph on tensors.
#pragma once

#include "qc/Backends/Backend.h"

#include <list>

namespace qc {

struct RunOptions {
  std::string backend = "cpu";
  CompileOptions compile;
  /// Outputs that the runner feeds back from one run to the next.
  std::vector<StatePair> states;
};

/// The sizes that `inputs` give to the graph's free dimensions. An error names the input whose kind
/// or shape does not fit.
Result<DimBindings> matchInputs(const Graph &graph, std::span<const Tensor> inputs);

/// A graph is compiled at once, unless it has free dimensions with no range. Then the first run
/// compiles for its own sizes, and one that brings others compiles for a range with room to grow.
/// A runner has one caller at a time.
class Runner {
public:
  static Result<Runner> create(Graph graph, RunOptions options = {});

  const Graph &graph() const { return graph_; }

  /// Inputs and outputs are in the graph's order. Inputs that states feed are left out.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const Observer &observer = {});
  /// Starts a new stream: the next run's states are zeros, or empty where they grow.
  void reset() { stateValues_.clear(); }

private:
  struct Specialization {
    DimRanges ranges;
    Types outputTypes;
    std::shared_ptr<Executable> executable;
  };

  Runner(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options);
  Result<std::vector<Tensor>> withStates(std::span<const Tensor> given) const;
  Result<std::vector<Tensor>> runWhole(std::span<const Tensor> inputs, const Observer &observer);
  Result<const Specialization *> compileFor(const DimRanges &ranges);
  Result<const Specialization *> specializationFor(const DimBindings &sizes);
  DimRanges rangesAround(const DimBindings &sizes);

  Graph graph_;
  std::shared_ptr<const Backend> backend_;
  CompileOptions options_;
  std::vector<StateLink> states_;
  std::vector<Tensor> stateValues_; // Empty at the start of a stream.
  DimRanges declared_;
  DimRanges seen_;
  bool canServeRanges_ = true;
  std::list<Specialization> recent_; // Most recently used first.
};

} // namespace qc
