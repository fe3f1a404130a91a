// The NEON of 32-bit Arm takes denormals for zeros, which its scalar unit does not.
#pragma once

namespace llvm {
class Module;
} // namespace llvm

namespace qc::cpu {

/// Makes each operation on vectors of floats one lane at a time, if a denormal could change its
/// result.
void keepDenormalsFromNeon(llvm::Module &module);

} // namespace qc::cpu
