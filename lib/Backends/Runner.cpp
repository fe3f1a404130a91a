// Checks a run's inputs against the graph, and carries its states to the next run.
#include "qc/Backends/Runner.h"

#include "CompiledGraph.h"
#include "qc/Support/Limits.h"
#include "qc/Tensor/Codes.h"

namespace qc {
namespace {

/// Adds the sizes that a tensor gives to an input's free dimensions, unless they are known already.
Status noteSizes(const Value &input, const Tensor &tensor, DimBindings &sizes) {
  Extents given = tensor.extents();
  for (int axis = 0; axis < input.type.rank() && std::ssize(given) == input.type.rank(); ++axis) {
    Dim::Parts parts = input.type.dim(axis).parts();
    if (parts.form != Dim::Form::Symbol)
      continue;
    if (given[axis] < parts.range.lowest && parts.range.highest == DimRange::unbounded)
      return invalidInput("input ", quote(input.name), " has ", quote(parts.name), " = ",
                          given[axis], ", and the model needs at least ", parts.range.lowest);
    if (given[axis] < parts.range.lowest || given[axis] > parts.range.highest)
      return invalidInput("input ", quote(input.name), " has ", quote(parts.name), " = ",
                          given[axis], ", outside its range of ", parts.range.lowest, "..",
                          parts.range.highest);
    sizes.emplace(parts.name, given[axis]);
  }
  return {};
}

Result<Tensor> firstState(const Value &input, const StateLink &link, const DimBindings &sizes) {
  Shape shape = bindShape(input.type.shape(), sizes);
  for (int axis : link.growingAxes)
    if (!shape[axis].isConstant())
      shape[axis] = 0;
  if (!isStatic(shape))
    return invalidInput("nothing gives the state ", quote(input.name), " of shape ",
                        toString(shape), " its size; fix it with --dim or --shape");
  Tensor zeros(Type(input.type.real().kind(), shape));
  return input.type.isQuantized() ? quantizeTensor(zeros, input.type.quantization()) : zeros;
}

} // namespace

Result<DimBindings> matchInputs(const Graph &graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs().size())
    return invalidInput("the model takes ", graph.inputs().size(), " inputs, not ", inputs.size());
  DimBindings bindings;
  for (size_t i = 0; i < inputs.size(); ++i)
    QC_TRY(noteSizes(graph.value(graph.inputs()[i]), inputs[i], bindings));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value &wanted = graph.value(graph.inputs()[i]);
    const Type &given = inputs[i].type();
    Shape shape = bindShape(wanted.type.shape(), bindings);
    // Bare codes will do for a quantized input, but not codes that mean something else.
    bool isSameKind = given.isQuantized() ? given == wanted.type.withShape(given.shape())
                                          : given.kind() == wanted.type.kind();
    if (!isSameKind || given.shape() != shape)
      return invalidInput("input ", quote(wanted.name), " must be ",
                          given.rank() == wanted.type.rank() ? wanted.type.withShape(shape)
                                                             : wanted.type,
                          ", not ", given);
  }
  return bindings;
}

class Runner::Parts {
public:
  Parts(std::shared_ptr<CompiledGraph> compiled, std::vector<StateLink> states)
      : compiled_(std::move(compiled)), graph_(compiled_->graph()), states_(std::move(states)) {}

  const CompiledGraph &compiled() const { return *compiled_; }
  std::unique_ptr<Parts> share() const { return std::make_unique<Parts>(compiled_, states_); }
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const CompiledGraph::Call &call,
                                  const bool &isObserved);
  void reset() {
    std::lock_guard lock(stream_);
    stateValues_.clear();
  }

private:
  Result<std::vector<Tensor>> withStates(std::span<const Tensor> given) const;

  std::shared_ptr<CompiledGraph> compiled_;
  const Graph &graph_;
  std::vector<StateLink> states_;
  std::mutex stream_;
  std::vector<Tensor> stateValues_; // Empty at the start of a stream.
};

Result<std::vector<Tensor>> Runner::Parts::withStates(std::span<const Tensor> given) const {
  size_t wanted = graph_.inputs().size() - states_.size();
  if (given.size() != wanted)
    return invalidInput("the model takes ", wanted, " inputs beside its states, not ",
                        given.size());
  std::vector<Tensor> inputs(graph_.inputs().size());
  DimBindings sizes;
  for (size_t i = 0, next = 0; i < inputs.size(); ++i)
    if (std::ranges::count(states_, i, &StateLink::input) == 0)
      QC_TRY(noteSizes(graph_.value(graph_.inputs()[i]), inputs[i] = given[next++], sizes));
  for (size_t i = 0; i < states_.size(); ++i)
    inputs[states_[i].input] =
        stateValues_.empty()
            ? QC_TRY(firstState(graph_.value(graph_.inputs()[states_[i].input]), states_[i], sizes))
            : stateValues_[i];
  return inputs;
}

Result<std::vector<Tensor>> Runner::Parts::run(std::span<const Tensor> inputs,
                                               const CompiledGraph::Call &call,
                                               const bool &isObserved) {
  auto runWhole = [&](std::span<const Tensor> all) -> Result<std::vector<Tensor>> {
    return compiled_->run(all, QC_TRY(matchInputs(graph_, all)), call, isObserved);
  };
  return guardMemory([&]() -> Result<std::vector<Tensor>> {
    if (states_.empty())
      return runWhole(inputs);
    std::lock_guard lock(stream_);
    std::vector<Tensor> outputs = QC_TRY(runWhole(QC_TRY(withStates(inputs))));
    stateValues_.clear();
    for (const StateLink &link : states_)
      stateValues_.push_back(outputs[link.output]);
    return outputs;
  });
}

Runner::Runner(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Runner::Runner(Runner &&) noexcept = default;
Runner &Runner::operator=(Runner &&) noexcept = default;
Runner::~Runner() = default;

Result<Runner> Runner::create(Graph graph, RunOptions options) {
  if (options.compile.threads < 0 || options.compile.threads > limits::maxThreads)
    return invalidInput("the thread count must be from 0 to ", limits::maxThreads);
  return guardMemory([&]() -> Result<Runner> {
    QC_TRY(graph.verify());
    std::shared_ptr<const Backend> backend = QC_TRY(findBackend(options.backend));
    std::vector<StateLink> states = QC_TRY(linkStates(graph, options.states));
    auto compiled = std::make_shared<CompiledGraph>(std::move(graph), backend, options.compile);
    QC_TRY(compiled->start());
    return Runner(std::make_unique<Parts>(compiled, states));
  });
}

Runner Runner::share() const { return Runner(parts_->share()); }

const Graph &Runner::graph() const { return parts_->compiled().graph(); }

void Runner::reset() { parts_->reset(); }

Placing Runner::placing() const { return parts_->compiled().placing(); }

Result<std::vector<Tensor>> Runner::run(std::span<const Tensor> inputs, const Observer &observer) {
  bool isObserved = false;
  Observer noting = [&](size_t position, const TensorView &view) {
    isObserved = true;
    observer(position, view);
  };
  const Observer &shown = observer ? noting : observer;
  auto call = [&](Executable &executable, auto &&...arguments) {
    return executable.run(arguments..., shown);
  };
  return parts_->run(inputs, call, isObserved);
}

Result<std::vector<KernelTime>> Runner::runTimed(std::span<const Tensor> inputs) {
  std::vector<KernelTime> times;
  auto call = [&](Executable &executable, auto &&...arguments) -> Status {
    times = QC_TRY(executable.runTimed(arguments...));
    return {};
  };
  QC_TRY(parts_->run(inputs, call, false));
  return times;
}

} // namespace qc
