// Runs a graph on tensors.
#pragma once

#include "qc/Backends/Backend.h"

#include <list>

namespace qc {

struct RunOptions {
  std::string backend = "cpu";
  CompileOptions compile;
};

/// The sizes that `inputs` give to the graph's free dimensions. An error names the input whose kind
/// or shape does not fit.
Result<DimBindings> matchInputs(const Graph &graph, std::span<const Tensor> inputs);

/// A graph with free dimensions is compiled when a run first brings new sizes; any other, at once.
/// A runner has one caller at a time.
class Runner {
public:
  static Result<Runner> create(Graph graph, RunOptions options = {});

  const Graph &graph() const { return graph_; }

  /// Inputs and outputs are in the graph's order.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const Observer &observer = {});

private:
  struct Specialization {
    DimBindings bindings;
    Types outputTypes;
    std::shared_ptr<Executable> executable;
  };

  Runner(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options);
  Result<const Specialization *> specialize(const DimBindings &bindings);

  Graph graph_;
  std::shared_ptr<const Backend> backend_;
  CompileOptions options_;
  std::list<Specialization> recent_; // Most recently used first.
};

} // namespace qc
