// Runs LLVM's optimizer and code generator on a module.
#pragma once

#include "Target.h"

namespace llvm {
class Module;
} // namespace llvm

namespace qc::cpu {

enum class CodeFormat { Object, Assembly };

/// Gives an empty module the target's sizes and alignments, which emitting needs.
void setTarget(llvm::Module &module, const Target &target);

Result<std::string> generateCode(llvm::Module &module, const Target &target, CodeFormat format);

} // namespace qc::cpu
