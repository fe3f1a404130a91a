#include "Compile.h"

#include "MachineCode.h"
#include "Schedule.h"
#include "Steps.h"

#include "qc/Kernel/Edits.h"
#include "qc/Support/StandardFloats.h"

namespace qc::cpu {
namespace {

/// Below this, handing tiles to other threads costs more than it saves.
constexpr double minSharedCycles = 10'000;

class StepList {
public:
  StepList(ModuleState &state, CompiledSteps &compiled)
      : state_(state), program_(state.program), steps_(compiled.steps) {}

  void addKernels(const std::vector<TileLoop> &loops) {
    completed_ = observedAfterEachKernel(program_);
    auto loop = loops.begin();
    for (size_t position = 0; position < program_.kernels.size(); ++position) {
      const Kernel &kernel = program_.kernels[position];
      if (std::holds_alternative<Control>(kernel.form)) {
        addControl(kernel);
      } else if (loop != loops.end() && loop->first == position) {
        addWork(position, loop->end, loop->multiplyAdds,
                [&](StepEmitter &step) { return emitTileLoop(step, state_, *loop); });
        position = loop++->end - 1;
      } else {
        addWork(position, position + 1, multiplyAddsOf(kernel),
                [&](StepEmitter &step) { return emitKernel(step, kernel); });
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

  /// The step of the kernels from `first` up to `end`.
  void addWork(size_t first, size_t end, const Dim &multiplyAdds,
               const std::function<StepShape(StepEmitter &)> &emit) {
    for (size_t position = first; position < end; ++position)
      addBorder(program_.kernels[position]);
    addTiles(emit);
    Step &step = steps_.back();
    step.multiplyAdds = multiplyAdds;
    for (size_t position = first; position < end; ++position) {
      addResultNames(step.results, program_.kernels[position]);
      for (const auto &[listed, id] : completed_[position]) {
        const Buffer &buffer = program_.buffer(id);
        int64_t offset =
            state_.memory.offsets[indexOf(id)] + buffer.layout.origin * sizeOf(buffer.kind);
        step.observed.push_back({listed, offset, buffer.shape, extentsOf(buffer.layout.strides)});
      }
    }
  }

  void addBorder(const Kernel &kernel) {
    const auto *contraction = std::get_if<Contraction>(&kernel.form);
    if (!contraction || !hasBorder(program_.buffer(contraction->input.buffer).layout.border))
      return;
    addTiles([&](StepEmitter &step) { return emitBorder(step, contraction->input); });
    steps_.back().results = kernel.results;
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
  std::vector<std::vector<Observed>> completed_;
  std::map<int64_t, int64_t> labels_;
};

} // namespace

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

Result<ScheduledProgram> scheduleGraph(const Graph &graph, LoweringOptions options) {
  StandardFloats floats;
  options.prefersUnsignedCodes = true;
  Program program = QC_TRY(lower(graph, options));
  scheduleForCpu(program);
  std::vector<TileLoop> loops =
      formTileLoops(program, [&](const Kernel &kernel) { return tilingLimitsOf(program, kernel); });
  MemoryPlan memory = QC_TRY(planMemory(program, &loops));
  return ScheduledProgram{std::move(program), std::move(loops), std::move(memory)};
}

CompiledSteps emitSteps(const ScheduledProgram &scheduled, const Target &target,
                        llvm::Module &module, ConstantPool constants) {
  StandardFloats floats;
  setTarget(module, target);
  const auto &[program, loops, memory] = scheduled;
  CompiledSteps compiled{Signature(program), program.sizes, memory.size};
  compiled.constants = std::move(constants);
  ModuleState state{module, target, program, memory, compiled.constants};
  for (const Buffer &buffer : program.buffers)
    state.constantBytes += buffer.contents ? std::ssize(buffer.contents->bytes()) : 0;
  StepList(state, compiled).addKernels(loops);
  compiled.scratchBytes = state.scratchBytes;
  return compiled;
}

Result<CompiledSteps> emitSteps(const Graph &graph, LoweringOptions options, const Target &target,
                                llvm::Module &module) {
  return emitSteps(QC_TRY(scheduleGraph(graph, std::move(options))), target, module);
}

} // namespace qc::cpu
