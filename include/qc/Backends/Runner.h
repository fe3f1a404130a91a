// Runs a graph on tensors.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

struct RunOptions {
  std::string backend = defaultBackend();
  CompileOptions compile;
  /// Outputs that the runner feeds back from one run to the next.
  std::vector<StatePair> states;
};

/// The sizes that `inputs` give to the graph's free dimensions. An error names the input whose kind
/// or shape does not fit.
Result<DimBindings> matchInputs(const Graph &graph, std::span<const Tensor> inputs);

/// A graph is compiled at once, unless it has free dimensions with no range. Then the first run
/// compiles for its own sizes, and one that brings others compiles for a range with room to grow.
///
/// Several threads may run it at once. Each then gets working memory and CompileOptions::threads
/// of its own, and all share the code and the weights. A runner with states is one stream, so its
/// callers take turns; share() gives another stream.
class Runner {
public:
  static Result<Runner> create(Graph graph, RunOptions options = {});

  Runner(Runner &&) noexcept;
  Runner &operator=(Runner &&) noexcept;
  ~Runner();

  /// A runner on the same code and weights, at the start of a stream. It may outlive this one.
  Runner share() const;

  const Graph &graph() const;

  /// Inputs and outputs are in the graph's order. Inputs that states feed are left out.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const Observer &observer = {});
  Result<std::vector<Tensor>> run(std::initializer_list<Tensor> inputs) {
    return run(std::span(inputs));
  }
  /// run(), but gives what each kernel took. KernelProfile sums up many such runs.
  Result<std::vector<KernelTime>> runTimed(std::span<const Tensor> inputs);
  /// Starts a new stream: the next run's states are zeros, or empty where they grow.
  void reset();
  /// Of what was compiled last.
  Placing placing() const;

private:
  class Parts;
  explicit Runner(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

} // namespace qc
