// A graph with its code for the sizes that have been met. Any number of threads may run it.
#pragma once

#include "ExecutablePool.h"

#include <list>

namespace qc {

class CompiledGraph {
public:
  CompiledGraph(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options);
  /// Compiles now, if no run is needed to learn the sizes.
  Status start();

  const Graph &graph() const { return graph_; }
  /// Of what was compiled last.
  Placing placing() const;

  /// One of the ways to run an executable.
  using Call = std::function<Status(Executable &, std::span<const void *const> inputs,
                                    std::span<void *const> outputs, DimBindings &)>;
  /// `sizes` are those of `inputs`. A run that `isObserved` cannot be taken back, so it is not
  /// tried again.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const DimBindings &sizes,
                                  const Call &call, const bool &isObserved);

private:
  struct Specialization;
  /// A run keeps its own alive, since another thread may drop it from the list.
  using Held = std::shared_ptr<Specialization>;

  Held find(const DimBindings &sizes, bool mustBeExact = false);
  Result<Held> specializationFor(const DimBindings &sizes);
  /// These three are called with `compiling_` held, or by start().
  Result<Held> compileFor(const DimRanges &ranges);
  void makeRoomFor(const DimRanges &ranges);
  DimRanges rangesAround(const DimBindings &sizes);

  Graph graph_;
  std::shared_ptr<const Backend> backend_;
  CompileOptions options_;
  DimRanges declared_;

  std::mutex compiling_; // Guards these two. A run that finds its code does not wait for it.
  DimRanges seen_;
  bool canServeRanges_ = true;

  mutable std::mutex mutex_; // Guards the rest.
  std::list<Held> recent_;   // Most recently used first.
  Placing placing_;
};

} // namespace qc
