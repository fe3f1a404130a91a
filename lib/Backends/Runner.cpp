#include "qc/Backends/Runner.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Support/Limits.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Tensor/Codes.h"

#include <list>

namespace qc {
namespace {

/// Each one holds a packed copy of the weights, so samples of many sizes must not pile them up.
constexpr size_t maxSpecializations = 8;

bool covers(const DimRange &range, int64_t size) {
  return size >= range.lowest && size <= range.highest;
}

DimRanges exactly(const DimBindings &sizes) {
  DimRanges ranges;
  for (const auto &[name, size] : sizes)
    ranges[name] = {size, size};
  return ranges;
}

/// Adds the sizes that a tensor gives to an input's free dimensions, unless they are known already.
Status noteSizes(const Value &input, const Tensor &tensor, DimBindings &sizes) {
  Extents given = tensor.extents();
  for (int axis = 0; axis < input.type.rank() && std::ssize(given) == input.type.rank(); ++axis) {
    Dim::Parts parts = input.type.dim(axis).parts();
    if (parts.form != Dim::Form::Symbol)
      continue;
    if (!covers(parts.range, given[axis]))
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

struct Specialization {
  DimRanges ranges;
  Types outputTypes;
  std::unique_ptr<Executable> executable;
};

/// One of the ways to run an executable.
using Call = std::function<Status(Executable &, std::span<const void *const> inputs,
                                  std::span<void *const> outputs, DimBindings &)>;

Result<std::vector<Tensor>> execute(const Specialization &compiled, std::span<const Tensor> inputs,
                                    DimBindings sizes, const Call &call) {
  const Types &outputTypes = compiled.outputTypes;
  auto roomFor = [&](const Type &type) {
    return type.withShape(shapeOf(capacityOf(bindShape(type.shape(), sizes))));
  };
  std::vector<const void *> inputData;
  for (const Tensor &input : inputs)
    inputData.push_back(input.bytes().data());
  std::vector<Tensor> outputs;
  std::vector<void *> outputData;
  for (const Type &type : outputTypes) {
    Type room = roomFor(type);
    QC_TRY(room.verify());
    outputData.push_back(outputs.emplace_back(room).mutableBytes().data());
  }
  QC_TRY(call(*compiled.executable, inputData, outputData, sizes));
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = outputs[i].withType(roomFor(outputTypes[i]));
  return outputs;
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
  Parts(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options);
  Status start(const std::vector<StatePair> &states);

  const Graph &graph() const { return graph_; }
  /// A run that `isObserved` cannot be taken back, so it is not tried again.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, const Call &call,
                                  const bool &isObserved);
  void reset() { stateValues_.clear(); }
  Placing placing() const {
    return recent_.empty() ? Placing() : recent_.front().executable->placing();
  }

private:
  Result<std::vector<Tensor>> withStates(std::span<const Tensor> given) const;
  Result<std::vector<Tensor>> runWhole(std::span<const Tensor> inputs, const Call &call,
                                       const bool &isObserved);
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

Runner::Parts::Parts(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options)
    : graph_(std::move(graph)), backend_(std::move(backend)), options_(std::move(options)) {
  for (ValueId input : graph_.inputs())
    for (const Dim &dim : graph_.type(input).shape())
      if (Dim::Parts parts = dim.parts();
          parts.form == Dim::Form::Symbol && parts.range.highest != DimRange::unbounded)
        declared_[parts.name] = parts.range;
}

Status Runner::Parts::start(const std::vector<StatePair> &states) {
  states_ = QC_TRY(linkStates(graph_, states));
  if (graph_.freeDims().empty())
    QC_TRY(compileFor({}));
  else if (graph_.freeDims().size() == declared_.size())
    canServeRanges_ = static_cast<bool>(compileFor(declared_));
  return {};
}

Result<const Specialization *> Runner::Parts::compileFor(const DimRanges &ranges) {
  StandardFloats floats;
  Graph bound = ranges.empty() ? graph_ : QC_TRY(boundDims(graph_, ranges));
  Types outputTypes;
  for (const Output &output : bound.outputs())
    outputTypes.push_back(bound.type(output.value));
  // What the new ranges include is of no more use.
  recent_.remove_if([&](const Specialization &old) {
    return std::ranges::all_of(old.ranges, [&](const auto &entry) {
      return covers(ranges.at(entry.first), entry.second.lowest) &&
             covers(ranges.at(entry.first), entry.second.highest);
    });
  });
  if (recent_.size() == maxSpecializations)
    recent_.pop_back();
  std::unique_ptr<Executable> executable = QC_TRY(backend_->compile(bound, options_));
  recent_.push_front({ranges, std::move(outputTypes), std::move(executable)});
  return &recent_.front();
}

/// A dimension that has varied gets twice the room that it has needed, so compiles grow rare.
DimRanges Runner::Parts::rangesAround(const DimBindings &sizes) {
  constexpr int64_t leastRoom = 32;
  DimRanges ranges = declared_;
  for (const auto &[name, size] : sizes) {
    DimRange &seen = seen_.try_emplace(name, size, size).first->second;
    seen = {std::min(seen.lowest, size), std::max(seen.highest, size)};
    DimRange roomy{std::min<int64_t>(seen.lowest, 1), std::max(2 * seen.highest, leastRoom)};
    ranges.emplace(name, seen.lowest == seen.highest ? seen : roomy);
  }
  return ranges;
}

Result<const Specialization *> Runner::Parts::specializationFor(const DimBindings &sizes) {
  auto found = std::ranges::find_if(recent_, [&](const Specialization &compiled) {
    return std::ranges::all_of(sizes, [&](const auto &size) {
      return covers(compiled.ranges.at(size.first), size.second);
    });
  });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return &recent_.front();
  }
  if (DimRanges ranges = rangesAround(sizes); canServeRanges_ && ranges != exactly(sizes)) {
    if (Result<const Specialization *> general = compileFor(ranges))
      return general;
    canServeRanges_ = false;
  }
  return compileFor(exactly(sizes));
}

Result<std::vector<Tensor>> Runner::Parts::runWhole(std::span<const Tensor> inputs,
                                                    const Call &call, const bool &isObserved) {
  DimBindings sizes = QC_TRY(matchInputs(graph_, inputs));
  const Specialization *compiled = QC_TRY(specializationFor(sizes));
  auto outputs = execute(*compiled, inputs, sizes, call);
  if (outputs || outputs.error().kind != ErrorKind::Unsupported || isObserved ||
      compiled->ranges == exactly(sizes))
    return outputs;
  // Code for a range takes unlike free dimensions to be equal, where one of them may be a 1 that
  // broadcasts. Code for these very sizes either serves or says what is wrong with them.
  compiled = QC_TRY(compileFor(exactly(sizes)));
  return execute(*compiled, inputs, sizes, call);
}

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

Result<std::vector<Tensor>> Runner::Parts::run(std::span<const Tensor> inputs, const Call &call,
                                               const bool &isObserved) {
  return guardMemory([&]() -> Result<std::vector<Tensor>> {
    if (states_.empty())
      return runWhole(inputs, call, isObserved);
    std::vector<Tensor> outputs = QC_TRY(runWhole(QC_TRY(withStates(inputs)), call, isObserved));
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
    auto parts = std::make_unique<Parts>(std::move(graph), QC_TRY(findBackend(options.backend)),
                                         options.compile);
    QC_TRY(parts->start(options.states));
    return Runner(std::move(parts));
  });
}

const Graph &Runner::graph() const { return parts_->graph(); }

void Runner::reset() { parts_->reset(); }

Placing Runner::placing() const { return parts_->placing(); }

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
