// Makes a module of steps into a whole model: the runtime, the weights and the C functions.
#pragma once

#include "Compile.h"

namespace qc::cpu {

/// Afterwards the functions that the header declares are the module's only external symbols.
Status addInterface(llvm::Module &module, CompiledSteps &compiled, const Target &target,
                    const std::string &name);

} // namespace qc::cpu
