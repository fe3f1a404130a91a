// The operations whose instruction qc chooses itself. Each has a table row for every instruction
// set that offers it, and a portable expansion for the rest.
#pragma once

#include "Target.h"

#include <span>
#include <vector>

namespace llvm {
class IRBuilderBase;
class Value;
} // namespace llvm

namespace qc::cpu {

/// All operands and results are vectors of 32-bit lanes, read as the narrower values named here.
enum class Primitive {
  /// (a, b): each uint8 of a times the int8 of b, added in pairs into int16. The caller proves that
  /// no pair overflows, since the instruction would saturate.
  MultiplyBytePairs,
  /// (a, b): each int16 of a times the int16 of b, added in pairs into int32.
  MultiplyWordPairs,
  /// (sum, a, b): sum plus the four products of uint8 and int8 in each lane.
  DotBytes,
  /// (sum, a, b): the same, with int8 on both sides.
  DotSignedBytes,
  /// (sum, a, b): in each four lanes, a is two rows of eight uint8, b is two columns of eight int8,
  /// and their product is added to sum, which is a row after the other.
  MultiplyByteMatrices,
  /// (sum, a, b): sum plus MultiplyWordPairs(a, b).
  DotWords,
  /// (x): float32 to int32, half to even. It also takes a scalar.
  RoundToInt,
};

/// Whether one instruction does it on a whole register.
bool hasInstruction(const Target &target, Primitive primitive);

llvm::Value *emitPrimitive(llvm::IRBuilderBase &builder, const Target &target, Primitive primitive,
                           std::span<llvm::Value *const> operands);

/// Bytes 0 and 2 of each lane as its two words, or with `part` 1 bytes 1 and 3.
llvm::Value *widenBytes(llvm::IRBuilderBase &builder, const Target &target, llvm::Value *lanes,
                        int part, bool isSigned);

/// Passes vectors through an empty instruction. LLVM moves no load and no other fence across it,
/// and does not regroup the additions around it, so a loop keeps its order and its few registers.
std::vector<llvm::Value *> emitFence(llvm::IRBuilderBase &builder, const Target &target,
                                     std::span<llvm::Value *const> vectors);

} // namespace qc::cpu
