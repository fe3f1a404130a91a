// From a graph to an LLVM module with one function for each step. The JIT and the library writer
// both start from it.
#pragma once

#include "ConstantPool.h"
#include "Target.h"
#include "qc/Backends/Backend.h"

namespace llvm {
class LLVMContext;
class Module;
} // namespace llvm

namespace qc::cpu {

struct ObservedTensor {
  size_t position; ///< In CompileOptions::observed.
  int64_t arenaOffset;
  Extents extents;
  Extents strides;
};

struct Step {
  std::string function;
  int64_t tileCount;
  bool isWorthSharing;
  std::vector<ObservedTensor> observed; ///< Those that are complete after this step.
};

struct CompiledSteps {
  std::vector<Step> steps;
  ConstantPool constants;
  int64_t arenaBytes;
};

/// Adds the steps' functions to `module`.
Result<CompiledSteps> emitSteps(const Graph &graph, const std::vector<std::string> &observed,
                                const Target &target, llvm::Module &module);

} // namespace qc::cpu
