// From a graph to an LLVM module with functions for each step. The JIT and the library writer both
// start from it.
#pragma once

#include "Target.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/ConstantPool.h"
#include "qc/Kernel/Passes.h"
#include "qc/Kernel/TileLoops.h"

namespace llvm {
class Module;
} // namespace llvm

namespace qc::cpu {

struct ObservedTensor {
  size_t position; ///< In LoweringOptions::observed.
  int64_t arenaOffset;
  Shape shape;
  Extents strides;
};

/// A QcStep, with its functions by name. An empty name is a null pointer.
struct Step {
  std::string run;
  int64_t tileCount = 0;
  int64_t leastSharedTiles = 0;
  std::string evaluate;
  QcAction action = QcComputeTiles;
  int64_t jumpTarget = 0;
  Error failure{};
  std::vector<ObservedTensor> observed; ///< Those that are complete after this step.
  /// For KernelTime.
  std::vector<std::string> results;
  std::string algorithm;
  Dim multiplyAdds;
};

struct CompiledSteps {
  Signature signature;
  Shape sizes;
  int64_t arenaBytes;
  int64_t scratchBytes = 0;
  std::vector<Step> steps;
  ConstantPool constants;
};

/// A graph as kernels, in the form that every processor runs.
struct ScheduledProgram {
  Program program;
  std::vector<TileLoop> loops;
  MemoryPlan memory;
};

Result<ScheduledProgram> scheduleGraph(const Graph &graph, LoweringOptions options);

/// Adds the steps' functions to an empty `module`. Their data follows the given `constants`.
CompiledSteps emitSteps(const ScheduledProgram &scheduled, const Target &target,
                        llvm::Module &module, ConstantPool constants = {});
Result<CompiledSteps> emitSteps(const Graph &graph, LoweringOptions options, const Target &target,
                                llvm::Module &module);

} // namespace qc::cpu
