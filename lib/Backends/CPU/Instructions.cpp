#include "Instructions.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <bit>

namespace qc::cpu {
namespace {

using llvm::Value;
using enum Primitive;

struct Row {
  Primitive primitive;
  std::string_view feature;
  int bits;
  llvm::Intrinsic::ID intrinsic;
};

/// Wider rows come first.
constexpr std::array table = {
    Row{MultiplyBytePairs, "avx512bw", 512, llvm::Intrinsic::x86_avx512_pmaddubs_w_512},
    Row{MultiplyBytePairs, "avx2", 256, llvm::Intrinsic::x86_avx2_pmadd_ub_sw},
    Row{MultiplyBytePairs, "ssse3", 128, llvm::Intrinsic::x86_ssse3_pmadd_ub_sw_128},
    Row{MultiplyWordPairs, "avx512bw", 512, llvm::Intrinsic::x86_avx512_pmaddw_d_512},
    Row{MultiplyWordPairs, "avx2", 256, llvm::Intrinsic::x86_avx2_pmadd_wd},
    Row{DotBytes, "avx512vnni", 512, llvm::Intrinsic::x86_avx512_vpdpbusd_512},
    Row{DotBytes, "avxvnni", 256, llvm::Intrinsic::x86_avx512_vpdpbusd_256},
    Row{DotWords, "avx512vnni", 512, llvm::Intrinsic::x86_avx512_vpdpwssd_512},
    Row{DotWords, "avxvnni", 256, llvm::Intrinsic::x86_avx512_vpdpwssd_256},
    Row{RoundToInt, "avx", 256, llvm::Intrinsic::x86_avx_cvt_ps2dq_256},
    Row{RoundToInt, "sse4.1", 128, llvm::Intrinsic::x86_sse2_cvtps2dq},
};

int lanesOf(const Value *value) {
  const auto *vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

/// Calls the instruction on each register's worth of lanes.
Value *emitRow(llvm::IRBuilderBase &builder, const Row &row, std::span<Value *const> operands) {
  llvm::FunctionType *signature = llvm::Intrinsic::getType(builder.getContext(), row.intrinsic);
  int lanes = row.bits / 32;
  llvm::SmallVector<Value *> parts;
  for (int first = 0; first < lanesOf(operands[0]); first += lanes) {
    llvm::SmallVector<Value *> arguments;
    for (Value *operand : operands)
      arguments.push_back(builder.CreateBitCast(
          builder.CreateShuffleVector(operand, llvm::createSequentialMask(first, lanes, 0)),
          signature->getParamType(arguments.size())));
    parts.push_back(builder.CreateBitCast(builder.CreateIntrinsic(row.intrinsic, {}, arguments),
                                          llvm::FixedVectorType::get(builder.getInt32Ty(), lanes)));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(builder, parts);
}

/// Multiplies `narrowBits` values and adds each `group` of neighbours, in lanes `group` times
/// wider.
Value *sumOfProducts(llvm::IRBuilderBase &builder, Value *a, Value *b, int narrowBits, int group) {
  int count = lanesOf(a) * 32 / narrowBits;
  auto widen = [&](Value *packed, bool isSigned) {
    auto *narrow = llvm::FixedVectorType::get(builder.getIntNTy(narrowBits), count);
    return builder.CreateIntCast(builder.CreateBitCast(packed, narrow),
                                 narrow->getWithNewBitWidth(narrowBits * group), isSigned);
  };
  Value *products = builder.CreateMul(widen(a, narrowBits != 8), widen(b, true));
  Value *sum = nullptr;
  for (int member = 0; member < group; ++member) {
    Value *part =
        builder.CreateShuffleVector(products, llvm::createStrideMask(member, group, count / group));
    sum = sum ? builder.CreateAdd(sum, part) : part;
  }
  return builder.CreateBitCast(sum, a->getType());
}

Value *expand(llvm::IRBuilderBase &builder, const Target &target, Primitive primitive,
              std::span<Value *const> operands) {
  switch (primitive) {
  case MultiplyBytePairs:
    return sumOfProducts(builder, operands[0], operands[1], 8, 2);
  case MultiplyWordPairs:
    return sumOfProducts(builder, operands[0], operands[1], 16, 2);
  case DotBytes:
    return builder.CreateAdd(operands[0], sumOfProducts(builder, operands[1], operands[2], 8, 4));
  case DotWords:
    return builder.CreateAdd(
        operands[0], emitPrimitive(builder, target, MultiplyWordPairs, operands.subspan(1)));
  case RoundToInt:
    break;
  }
  // Beside 1.5 * 2^23 a float's last bit is worth 1, so the sum's low bits are the rounded value.
  constexpr float rounder = 0x1.8p23F;
  llvm::Type *floats = operands[0]->getType();
  llvm::Type *integers = floats->getWithNewType(builder.getInt32Ty());
  Value *sum = builder.CreateFAdd(operands[0], llvm::ConstantFP::get(floats, rounder));
  return builder.CreateSub(builder.CreateBitCast(sum, integers),
                           llvm::ConstantInt::get(integers, std::bit_cast<uint32_t>(rounder)));
}

} // namespace

bool hasInstruction(const Target &target, Primitive primitive) {
  return std::ranges::any_of(table, [&](const Row &row) {
    return row.primitive == primitive && target.has(row.feature) && row.bits == target.vectorBits();
  });
}

Value *emitPrimitive(llvm::IRBuilderBase &builder, const Target &target, Primitive primitive,
                     std::span<Value *const> operands) {
  // On 512 bits the expansion is cheaper than converting two halves.
  if (primitive == RoundToInt && target.vectorBits() == 512 && lanesOf(operands[0]) % 16 == 0)
    return expand(builder, target, primitive, operands);
  for (const Row &row : table)
    if (row.primitive == primitive && target.has(row.feature) &&
        lanesOf(operands[0]) * 32 % row.bits == 0)
      return emitRow(builder, row, operands);
  return expand(builder, target, primitive, operands);
}

} // namespace qc::cpu
