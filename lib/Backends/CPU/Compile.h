// From a graph to an LLVM module with functions for each step. The JIT and the library writer both
// start from it.
#pragma once

#include "Target.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/ConstantPool.h"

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

struct Port {
  std::string name;
  Type type;
};

/// The name of QcModel::completeTensors.
inline const std::string completeTensorsFunction = "completeTensors";

struct CompiledSteps {
  Signature signature;
  Shape sizes;
  bool hasState;
  int64_t arenaBytes;
  int64_t scratchBytes = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Step> steps;
  ConstantPool constants;
};

/// Adds the steps' functions to `module`.
Result<CompiledSteps> emitSteps(const Graph &graph, LoweringOptions options, const Target &target,
                                llvm::Module &module);

/// For a model whose kernels run elsewhere: no steps, and an arena that holds only the `sizes`.
CompiledSteps emitPorts(const Graph &graph, const std::vector<StatePair> &states,
                        const Signature &signature, const Shape &sizes, const Target &target,
                        llvm::Module &module);

} // namespace qc::cpu
