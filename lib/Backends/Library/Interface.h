// Makes a module of steps into a whole model: the runtime, the weights and the C functions.
#pragma once

#include "CPU/Compile.h"

namespace qc::cpu {

/// Afterwards the functions that the header declares are the module's only external symbols.
/// With a `vulkanImage`, the launcher runs that in the place of the steps.
Status addInterface(llvm::Module &module, CompiledSteps &compiled, const Target &target,
                    const std::string &name, const std::vector<int64_t> &vulkanImage);

} // namespace qc::cpu
