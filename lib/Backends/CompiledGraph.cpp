#include "CompiledGraph.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Support/StandardFloats.h"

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

} // namespace

struct CompiledGraph::Specialization {
  Specialization(DimRanges ranges, const Graph &bound, std::unique_ptr<Executable> executable)
      : ranges(std::move(ranges)), executables(std::move(executable)) {
    for (const Output &output : bound.outputs())
      outputTypes.push_back(bound.type(output.value));
  }

  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, DimBindings sizes,
                                  const Call &call) {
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
    QC_TRY(call(*executables.borrow(), inputData, outputData, sizes));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = outputs[i].withType(roomFor(outputTypes[i]));
    return outputs;
  }

  DimRanges ranges;
  Types outputTypes;
  ExecutablePool executables;
};

CompiledGraph::CompiledGraph(Graph graph, std::shared_ptr<const Backend> backend,
                             CompileOptions options)
    : graph_(std::move(graph)), backend_(std::move(backend)), options_(std::move(options)) {
  for (ValueId input : graph_.inputs())
    for (const Dim &dim : graph_.type(input).shape())
      if (Dim::Parts parts = dim.parts();
          parts.form == Dim::Form::Symbol && parts.range.highest != DimRange::unbounded)
        declared_[parts.name] = parts.range;
}

Status CompiledGraph::start() {
  if (graph_.freeDims().empty())
    QC_TRY(compileFor({}));
  else if (graph_.freeDims().size() == declared_.size())
    canServeRanges_ = static_cast<bool>(compileFor(declared_));
  return {};
}

Placing CompiledGraph::placing() const {
  std::lock_guard lock(mutex_);
  return placing_;
}

void CompiledGraph::makeRoomFor(const DimRanges &ranges) {
  std::lock_guard lock(mutex_);
  // What the new ranges include is of no more use.
  recent_.remove_if([&](const Held &old) {
    return std::ranges::all_of(old->ranges, [&](const auto &entry) {
      return covers(ranges.at(entry.first), entry.second.lowest) &&
             covers(ranges.at(entry.first), entry.second.highest);
    });
  });
  if (recent_.size() == maxSpecializations)
    recent_.pop_back();
}

Result<CompiledGraph::Held> CompiledGraph::compileFor(const DimRanges &ranges) {
  StandardFloats floats;
  Graph bound = ranges.empty() ? graph_ : QC_TRY(boundDims(graph_, ranges));
  makeRoomFor(ranges);
  std::unique_ptr<Executable> executable = QC_TRY(backend_->compile(bound, options_));
  if (!executable)
    return invalidInput("the backend gave a null executable");
  std::lock_guard lock(mutex_);
  placing_ = executable->placing();
  return recent_.emplace_front(
      std::make_shared<Specialization>(ranges, bound, std::move(executable)));
}

/// A dimension that has varied gets twice the room that it has needed, so compiles grow rare.
DimRanges CompiledGraph::rangesAround(const DimBindings &sizes) {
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

CompiledGraph::Held CompiledGraph::find(const DimBindings &sizes, bool mustBeExact) {
  std::lock_guard lock(mutex_);
  auto found = std::ranges::find_if(recent_, [&](const Held &compiled) {
    if (mustBeExact)
      return compiled->ranges == exactly(sizes);
    return std::ranges::all_of(sizes, [&](const auto &size) {
      return covers(compiled->ranges.at(size.first), size.second);
    });
  });
  if (found == recent_.end())
    return nullptr;
  recent_.splice(recent_.begin(), recent_, found);
  return recent_.front();
}

Result<CompiledGraph::Held> CompiledGraph::specializationFor(const DimBindings &sizes) {
  if (Held found = find(sizes))
    return found;
  std::lock_guard lock(compiling_);
  // The thread that this one waited for may have compiled it.
  if (Held found = find(sizes))
    return found;
  if (DimRanges ranges = rangesAround(sizes); canServeRanges_ && ranges != exactly(sizes)) {
    if (Result<Held> general = compileFor(ranges))
      return general;
    canServeRanges_ = false;
  }
  return compileFor(exactly(sizes));
}

Result<std::vector<Tensor>> CompiledGraph::run(std::span<const Tensor> inputs,
                                               const DimBindings &sizes, const Call &call,
                                               const bool &isObserved) {
  Held compiled = QC_TRY(specializationFor(sizes));
  auto outputs = compiled->run(inputs, sizes, call);
  if (outputs || outputs.error().kind != ErrorKind::Unsupported || isObserved ||
      compiled->ranges == exactly(sizes))
    return outputs;
  // Code for a range takes unlike free dimensions to be equal, where one of them may be a 1 that
  // broadcasts. Code for these very sizes either serves or says what is wrong with them.
  std::unique_lock lock(compiling_);
  compiled = find(sizes, /*mustBeExact=*/true);
  if (!compiled)
    compiled = QC_TRY(compileFor(exactly(sizes)));
  lock.unlock();
  return compiled->run(inputs, sizes, call);
}

} // namespace qc
