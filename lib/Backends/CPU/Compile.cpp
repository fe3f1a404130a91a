#include "Compile.h"

#include "Schedule.h"
#include "Steps.h"
#include "qc/Support/StandardFloats.h"

namespace qc::cpu {
namespace {

/// Below this, handing tiles to other threads costs more than it saves.
constexpr double minSharedCycles = 10'000;

StepShape emitKernel(StepEmitter &step, const Kernel &kernel) {
  const auto *contraction = std::get_if<Contraction>(&kernel.form);
  if (!contraction)
    return std::holds_alternative<Sequence>(kernel.form) ? emitSequence(step, kernel)
                                                         : emitLoopNest(step, kernel);
  if (!step.program().buffer(contraction->weights.buffer).contents)
    return emitStreamedProduct(step, kernel);
  std::optional<StepShape> depthwise = emitDepthwise(step, kernel);
  return depthwise ? *depthwise : emitPackedProduct(step, kernel);
}

/// Sets `count` elements to the code that stands for zero.
void fillWithZero(StepEmitter &step, const Contraction::Operand &input, Value *first,
                  int64_t count) {
  const Buffer &buffer = step.program().buffer(input.buffer);
  ElemKind kind = buffer.kind;
  Value *start = step.elementAddress(input.buffer, first);
  if (sizeOf(kind) == 1 || input.offset == 0) {
    step.CreateMemSet(start, step.getInt8(buffer.layout.border.fill), count * sizeOf(kind),
                      llvm::Align(1));
    return;
  }
  int lanes = static_cast<int>(std::min<int64_t>(count, 2 * step.target().lanes()));
  step.loop(ceilDiv(count, lanes), [&](Value *vector) {
    step.CreateAlignedStore(
        llvm::ConstantInt::get(step.typeOf(kind, lanes), input.offset, isSigned(kind)),
        step.CreateGEP(step.typeOf(kind), start, step.blockStart(vector, lanes, count)),
        llvm::Align(1));
  });
}

/// Fills the border of the dimensions in `dims`, outermost first, within the block at `offset`.
void fillBorder(StepEmitter &step, const Contraction::Operand &input, std::span<const int> dims,
                Value *offset) {
  const Buffer &buffer = step.program().buffer(input.buffer);
  const Border &border = buffer.layout.border;
  if (std::ranges::all_of(dims,
                          [&](int dim) { return border.before[dim] + border.after[dim] == 0; }))
    return;
  int dim = dims.front();
  int64_t stride = buffer.layout.strides[dim].value();
  auto fill = [&](const Dim &first, int64_t count) {
    if (count > 0)
      fillWithZero(step, input, step.multiplyAdd(step.size(first), stride, offset), count * stride);
  };
  fill(0, border.before[dim]);
  fill(buffer.shape[dim] + border.before[dim], border.after[dim]);
  step.loop(buffer.shape[dim], [&](Value *position) {
    fillBorder(step, input, dims.subspan(1),
               step.multiplyAdd(step.CreateNSWAdd(position, step.index(border.before[dim])), stride,
                                offset));
  });
}

class StepList {
public:
  StepList(ModuleState &state, CompiledSteps &compiled)
      : state_(state), program_(state.program), steps_(compiled.steps) {}

  void addKernels() {
    std::vector<std::vector<Observed>> completed = observedAfterEachKernel(program_);
    for (size_t position = 0; position < program_.kernels.size(); ++position) {
      const Kernel &kernel = program_.kernels[position];
      if (std::holds_alternative<Control>(kernel.form)) {
        addControl(kernel);
        continue;
      }
      if (const auto *contraction = std::get_if<Contraction>(&kernel.form))
        addBorderFill(*contraction);
      addTiles([&](StepEmitter &step) { return emitKernel(step, kernel); });
      describeLastStep(kernel);
      for (const auto &[listed, id] : completed[position]) {
        const Buffer &buffer = program_.buffer(id);
        int64_t offset =
            state_.memory.offsets[indexOf(id)] + buffer.layout.origin * sizeOf(buffer.kind);
        steps_.back().observed.push_back(
            {listed, offset, buffer.shape, extentsOf(buffer.layout.strides)});
      }
    }
    for (Step &step : steps_)
      if (step.action == QcJumpIf)
        step.jumpTarget = labels_.at(step.jumpTarget);
  }

private:
  std::string addEvaluation(const Expr &value) {
    std::string name = concat("value", steps_.size());
    StepEmitter step(state_, name, StepEmitter::Returns::Integer);
    step.CreateRet(ExprEmitter(step, {}).emit(cast(ElemKind::Int64, value)));
    return name;
  }

  void addTiles(const std::function<StepShape(StepEmitter &)> &emit) {
    std::string name = concat("step", steps_.size());
    StepEmitter step(state_, name, StepEmitter::Returns::Nothing);
    auto [tileCount, cycles, algorithm] = emit(step);
    step.CreateRetVoid();
    int64_t most = tileCount.bounds().highest;
    bool canShare = most > 1 && most <= INT32_MAX && cycles >= minSharedCycles;
    int64_t leastShared = canShare ? std::max<int64_t>(most * minSharedCycles / cycles, 2) : 0;
    steps_.push_back({name, most, leastShared,
                      tileCount.isConstant() ? "" : addEvaluation(Expr::size(tileCount))});
    steps_.back().algorithm = algorithm;
  }

  void describeLastStep(const Kernel &kernel) {
    Step &step = steps_.back();
    step.results = kernel.results;
    if (std::holds_alternative<Contraction>(kernel.form))
      step.multiplyAdds = elementCount(kernel.extents) * elementCount(kernel.reducedExtents());
    if (step.algorithm.empty())
      step.algorithm = "product";
  }

  /// The arena is shared, so a border has to be filled again in each run.
  void addBorderFill(const Contraction &contraction) {
    const Buffer &buffer = program_.buffer(contraction.input.buffer);
    const Border &border = buffer.layout.border;
    if (border.before == border.after && border.after == Extents(border.after.size()))
      return;
    std::vector<int> dims;
    for (int dim = 0; dim < std::ssize(buffer.shape); ++dim)
      if (buffer.shape[dim].bounds().highest + border.before[dim] + border.after[dim] > 1)
        dims.push_back(dim);
    std::ranges::sort(dims, std::greater(),
                      [&](int dim) { return buffer.layout.strides[dim].value(); });
    addTiles([&](StepEmitter &step) {
      fillBorder(step, contraction.input, dims, step.index(0));
      return StepShape{1, 0, "border"};
    });
  }

  void addControl(const Kernel &kernel) {
    const auto &control = std::get<Control>(kernel.form);
    switch (control.action) {
    case Control::Action::Label:
      labels_[control.label] = std::ssize(steps_);
      break;
    case Control::Action::Jump:
      steps_.push_back({.evaluate = addEvaluation(control.value),
                        .action = QcJumpIf,
                        .jumpTarget = control.label});
      break;
    case Control::Action::Fail:
      steps_.push_back({.evaluate = addEvaluation(control.value),
                        .action = QcFailIf,
                        .failure = kernel.failure()});
      break;
    case Control::Action::SetSize:
      addTiles([&](StepEmitter &step) {
        step.CreateStore(ExprEmitter(step, {}).emit(control.value), step.sizeAddress(control.size));
        return StepShape{1, 0, "size"};
      });
    }
  }

  ModuleState &state_;
  const Program &program_;
  std::vector<Step> &steps_;
  std::map<int64_t, int64_t> labels_;
};

void emitCompleteTensors(ModuleState &state, const CompiledSteps &compiled) {
  StepEmitter step(state, completeTensorsFunction, StepEmitter::Returns::Integer);
  Value *tensor = step.frameField(offsetof(QcFrame, outputs));
  for (const std::vector<Port> &ports : {compiled.inputs, compiled.outputs})
    for (const auto &[name, type] : ports) {
      auto store = [&](size_t offset, const Dim &value) {
        if (!value.isConstant())
          step.CreateStore(step.size(max(value, 0)), step.advance(tensor, offset));
      };
      for (int axis = 0; axis < type.rank(); ++axis)
        store(offsetof(QcTensor, shape) + axis * sizeof(int64_t), type.dim(axis));
      store(offsetof(QcTensor, bytes), elementCount(type.shape()) * sizeOf(type.kind()));
      tensor = step.advance(tensor, sizeof(QcTensor));
    }
  step.CreateRet(step.index(0));
}

} // namespace

Result<CompiledSteps> emitSteps(const Graph &graph, LoweringOptions options, const Target &target,
                                llvm::Module &module) {
  StandardFloats floats;
  options.prefersUnsignedCodes = true;
  Program program = QC_TRY(lower(graph, options));
  scheduleForCpu(program);
  MemoryPlan memory = QC_TRY(planMemory(program));
  CompiledSteps compiled{Signature(program), program.sizes, !options.states.empty(), memory.size};
  for (ValueId id : graph.inputs())
    if (const qc::Value &input = graph.value(id);
        std::ranges::count(options.states, input.name, &StatePair::input) == 0)
      compiled.inputs.push_back({input.name, input.type});
  for (const Output &output : graph.outputs())
    if (std::ranges::count(options.states, output.name, &StatePair::output) == 0)
      compiled.outputs.push_back({output.name, graph.type(output.value)});

  ModuleState state{module, target, program, memory, compiled.constants};
  StepList(state, compiled).addKernels();
  emitCompleteTensors(state, compiled);
  compiled.scratchBytes = state.scratchBytes;
  return compiled;
}

} // namespace qc::cpu
