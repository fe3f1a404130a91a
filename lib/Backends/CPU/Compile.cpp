#include "Compile.h"

#include "Steps.h"
#include "qc/Graph/Lowering.h"

#include <iostream>

namespace qc::cpu {
namespace {

/// Below this, handing tiles to other threads costs more than it saves.
constexpr double minSharedCycles = 10'000;

Result<Program> lowerForCpu(const Graph &graph, const std::vector<std::string> &observed) {
  Program program = QC_TRY(lower(graph, {.prefersUnsignedCodes = true, .observed = observed}));
  for (Kernel &kernel : program.kernels)
    if (const auto *contraction = std::get_if<Contraction>(&kernel.form);
        contraction && !canPackWeights(program, *contraction))
      kernel.form = program.asReduction(*contraction);
  fuse(program);
  assignLayouts(program);
  if (std::getenv("QC_DUMP"))
    std::cerr << program;
  return program;
}

StepShape emitKernel(StepEmitter &step, const Kernel &kernel) {
  if (!std::holds_alternative<Contraction>(kernel.form))
    return emitLoopNest(step, kernel);
  std::optional<StepShape> depthwise = emitDepthwise(step, kernel);
  return depthwise ? *depthwise : emitMatrixProduct(step, kernel);
}

/// The arena is shared, so a border has to be filled again in each run.
StepShape emitBorderFill(StepEmitter &step, BufferId id, const std::vector<Layout::Run> &runs) {
  const Buffer &buffer = step.program().buffer(id);
  std::map<int64_t, std::vector<int64_t>> startsByLength;
  for (const Layout::Run &run : runs)
    startsByLength[run.count].push_back(run.first);
  for (const auto &[length, starts] : startsByLength) {
    Value *table = step.addConstant(Tensor::of({std::ssize(starts)}, starts));
    step.loop(std::ssize(starts), {}, [&](Value *run, const Values &) {
      Value *start = step.loadEntry(table, run);
      step.CreateMemSet(step.elementAddress(id, start), step.getInt8(buffer.layout.borderFill),
                        length * sizeOf(buffer.kind), llvm::Align(1));
      return Values();
    });
  }
  return {1, 0};
}

} // namespace

Result<CompiledSteps> emitSteps(const Graph &graph, const std::vector<std::string> &observed,
                                const Target &target, llvm::Module &module) {
  Program program = QC_TRY(lowerForCpu(graph, observed));
  MemoryPlan memory = planMemory(program);
  CompiledSteps compiled{.arenaBytes = memory.size};
  ModuleState state{module, target, program, memory, compiled.constants};
  auto addStep = [&](const std::function<StepShape(StepEmitter &)> &emit) {
    std::string name = concat("step", compiled.steps.size());
    StepEmitter step(state, name);
    StepShape shape = emit(step);
    step.finish();
    bool canShare = shape.tileCount > 1 && shape.tileCount <= INT32_MAX;
    compiled.steps.push_back({name, shape.tileCount, canShare && shape.cycles >= minSharedCycles});
  };

  std::vector<std::vector<size_t>> completed = observedAfterEachKernel(program);
  std::set<BufferId> filled;
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    const Kernel &kernel = program.kernels[position];
    if (const auto *contraction = std::get_if<Contraction>(&kernel.form)) {
      BufferId input = contraction->input.buffer;
      auto runs = program.buffer(input).layout.borderRuns(program.buffer(input).extents);
      if (!runs.empty() && filled.insert(input).second)
        addStep([&](StepEmitter &step) { return emitBorderFill(step, input, runs); });
    }
    addStep([&](StepEmitter &step) { return emitKernel(step, kernel); });
    if (std::getenv("QC_DUMP"))
      std::cerr << "K " << compiled.steps.size() - 1 << " " << kernel.form.index() << " "
                << product(kernel.extents) * product(kernel.reducedExtents()) << " ["
                << join(kernel.extents, ",") << "][" << join(kernel.reducedExtents(), ",") << "]\n";
    for (size_t watched : completed[position]) {
      BufferId id = program.observed[watched];
      const Buffer &buffer = program.buffer(id);
      int64_t offset = memory.offsets[indexOf(id)] + buffer.layout.origin * sizeOf(buffer.kind);
      compiled.steps.back().observed.push_back(
          {watched, offset, buffer.extents, buffer.layout.strides});
    }
  }
  return compiled;
}

} // namespace qc::cpu
