#include "qc/Backends/Runner.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Support/Limits.h"

namespace qc {
namespace {

/// Each one holds a packed copy of the weights, so samples of many sizes must not pile them up.
constexpr size_t maxSpecializations = 8;

} // namespace

Result<DimBindings> matchInputs(const Graph &graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs().size())
    return invalidInput("the model takes ", graph.inputs().size(), " inputs, not ", inputs.size());
  DimBindings bindings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape &wanted = graph.type(graph.inputs()[i]).shape();
    Extents given = inputs[i].extents();
    for (size_t axis = 0; axis < std::min(wanted.size(), given.size()); ++axis)
      if (Dim::Parts parts = wanted[axis].parts(); parts.form == Dim::Form::Symbol)
        bindings.emplace(parts.name, given[axis]);
  }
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

Runner::Runner(Graph graph, std::shared_ptr<const Backend> backend, CompileOptions options)
    : graph_(std::move(graph)), backend_(std::move(backend)), options_(std::move(options)) {}

Result<Runner> Runner::create(Graph graph, RunOptions options) {
  if (options.compile.threads < 0 || options.compile.threads > limits::maxThreads)
    return invalidInput("the thread count must be from 0 to ", limits::maxThreads);
  return guardMemory([&]() -> Result<Runner> {
    QC_TRY(graph.verify());
    Runner runner(std::move(graph), QC_TRY(findBackend(options.backend)), options.compile);
    if (runner.graph_.freeDims().empty())
      QC_TRY(runner.specialize({}));
    return runner;
  });
}

Result<const Runner::Specialization *> Runner::specialize(const DimBindings &bindings) {
  auto found = std::ranges::find(recent_, bindings, &Specialization::bindings);
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return &recent_.front();
  }
  Graph bound = bindings.empty() ? graph_ : QC_TRY(bindDims(graph_, bindings));
  Types outputTypes;
  for (const Output &output : bound.outputs())
    outputTypes.push_back(bound.type(output.value));
  if (recent_.size() == maxSpecializations)
    recent_.pop_back();
  std::shared_ptr<Executable> executable = QC_TRY(backend_->compile(bound, options_));
  recent_.push_front({bindings, std::move(outputTypes), std::move(executable)});
  return &recent_.front();
}

Result<std::vector<Tensor>> Runner::run(std::span<const Tensor> inputs, const Observer &observer) {
  return guardMemory([&]() -> Result<std::vector<Tensor>> {
    const Specialization *compiled = QC_TRY(specialize(QC_TRY(matchInputs(graph_, inputs))));
    std::vector<const void *> inputData;
    for (const Tensor &input : inputs)
      inputData.push_back(input.bytes().data());
    std::vector<Tensor> outputs;
    std::vector<void *> outputData;
    for (const Type &type : compiled->outputTypes)
      outputData.push_back(outputs.emplace_back(type).mutableBytes().data());
    QC_TRY(compiled->executable->run(inputData, outputData, observer));
    return outputs;
  });
}

} // namespace qc
