// Which kernels gain from a tile loop on a CPU, and the step that takes a tile through them.
#include "Steps.h"
#include "qc/Kernel/TileLoops.h"

#include <llvm/IR/Module.h>

namespace qc::cpu {
namespace {

/// Half of the first-level cache of current processors, and a third of the second.
constexpr int64_t firstLevelBytes = 16 << 10;
constexpr int64_t secondLevelBytes = 160 << 10;

TilingLimits contractionLimits(const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  const Buffer &weights = program.buffer(contraction.weights.buffer);
  ContractionAxes axes(kernel);
  if (!weights.contents) {
    std::ranges::copy(axes.groups, std::back_inserter(axes.rows));
    return {axes.rows, 48, secondLevelBytes};
  }
  // Each tile reads all the weights, so they must stay in the cache beside it.
  bool isPointwise = elementCount(contraction.extents) == contraction.extents.back();
  if ((axes.column && !isPointwise) ||
      weights.layout.size * sizeOf(weights.kind) > secondLevelBytes / 2)
    return {};
  return {axes.rows, 96, secondLevelBytes};
}

/// Sets the symbols that tell the kernels which tile it is.
void enterTile(StepEmitter &step, const TileLoop &loop, const Values &parts) {
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto &[extent, count, start, length] = loop.cuts[i];
    Value *present = step.size(length.isConstant() ? length : floorDiv(extent + count - 1, count));
    if (!length.isConstant())
      step.CreateStore(present, step.sizeAddress(length));
    step.CreateStore(step.smaller(step.CreateNSWMul(parts[i], present),
                                  step.CreateNSWSub(step.size(extent), present)),
                     step.sizeAddress(start));
  }
}

/// A function of a frame that computes all of a kernel.
StepShape defineWhole(ModuleState &state, const std::string &name, const Kernel &kernel) {
  StepEmitter tiles(state, name + ".tiles", StepEmitter::Returns::Nothing);
  StepShape shape = emitKernel(tiles, kernel);
  tiles.CreateRetVoid();
  StepEmitter whole(state, name, StepEmitter::Returns::Integer);
  whole.ifAtLeast(
      shape.tileCount, 1,
      [&] {
        whole.CreateCall(tiles.GetInsertBlock()->getParent(),
                         {whole.GetInsertBlock()->getParent()->getArg(0), whole.index(0),
                          whole.size(shape.tileCount)});
        return Values();
      },
      [] { return Values(); });
  whole.CreateRet(whole.index(0));
  for (StepEmitter *emitter : {&tiles, &whole})
    emitter->GetInsertBlock()->getParent()->setLinkage(llvm::Function::InternalLinkage);
  return shape;
}

} // namespace

TilingLimits tilingLimitsOf(const Program &program, const Kernel &kernel) {
  if (std::holds_alternative<Contraction>(kernel.form))
    return contractionLimits(program, kernel);
  if (!std::holds_alternative<Map>(kernel.form) && !std::holds_alternative<Reduction>(kernel.form))
    return {};
  std::optional<int> vectorAxis = vectorizesAlongTerms(program, kernel)
                                      ? std::nullopt
                                      : cheapestVectorAxis(program, kernel, true);
  TilingLimits limits{.cacheBytes = firstLevelBytes};
  for (int axis = 0; axis < kernel.rank(); ++axis)
    if (kernel.extents[axis] != 1 && axis != vectorAxis)
      limits.axes.push_back(axis);
  return limits;
}

StepShape emitTileLoop(StepEmitter &step, ModuleState &state, const TileLoop &loop) {
  state.tileLoop = &loop;
  state.scratchBytes = std::max(state.scratchBytes, loop.scratchBytes + MemoryPlan::slack);
  Shape counts;
  for (const TileLoop::Cut &cut : loop.cuts)
    counts.push_back(cut.count);
  double cycles = 0;
  std::vector<std::string> algorithms;
  step.forEachTile([&](Value *tile) {
    enterTile(step, loop, step.split(tile, counts));
    for (size_t position = loop.first; position < loop.end; ++position) {
      std::string name = concat("kernel", position);
      StepShape shape = defineWhole(state, name, state.program.kernels[position]);
      step.CreateCall(state.module.getFunction(name),
                      {step.GetInsertBlock()->getParent()->getArg(0)});
      cycles += shape.cycles;
      algorithms.push_back(shape.algorithm);
    }
  });
  state.tileLoop = nullptr;
  Dim tiles = elementCount(counts);
  return {tiles, cycles * tiles.bounds().highest,
          concat("tile loop (", join(algorithms, "; "), ")")};
}

} // namespace qc::cpu
