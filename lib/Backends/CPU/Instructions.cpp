#include "Instructions.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsARM.h>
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
  /// For one register, where the intrinsic is overloaded or does only part of the work.
  Value *(*emit)(llvm::IRBuilderBase &, llvm::Intrinsic::ID, llvm::ArrayRef<Value *>) = nullptr;
};

Value *withSameLanes(llvm::IRBuilderBase &builder, llvm::Intrinsic::ID intrinsic,
                     llvm::ArrayRef<Value *> operands) {
  return builder.CreateIntrinsic(operands[0]->getType()->getWithNewType(builder.getInt32Ty()),
                                 intrinsic, operands);
}

Value *onBytes(llvm::IRBuilderBase &builder, llvm::Intrinsic::ID intrinsic,
               llvm::ArrayRef<Value *> operands) {
  auto *bytes = llvm::FixedVectorType::get(builder.getInt8Ty(), 16);
  return withSameLanes(builder, intrinsic,
                       {operands[0], builder.CreateBitCast(operands[1], bytes),
                        builder.CreateBitCast(operands[2], bytes)});
}

/// Only the last operand can be a lane, and it is `a` that callers broadcast.
Value *onBytesSwapped(llvm::IRBuilderBase &builder, llvm::Intrinsic::ID intrinsic,
                      llvm::ArrayRef<Value *> operands) {
  return onBytes(builder, intrinsic, {operands[0], operands[2], operands[1]});
}

/// The first or second word of each lane. Those of a broadcast stay a broadcast, which costs no
/// instruction.
Value *wordsOf(llvm::IRBuilderBase &builder, Value *pairs, int member) {
  llvm::SmallVector<int, 16> mask = llvm::createStrideMask(member, 2, 4);
  if (auto *shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(pairs);
      shuffle && !shuffle->changesLength())
    if (int lane = llvm::getSplatIndex(shuffle->getShuffleMask()); lane >= 0 && lane < 4) {
      pairs = shuffle->getOperand(0);
      mask.assign(4, 2 * lane + member);
    }
  return builder.CreateShuffleVector(
      builder.CreateBitCast(pairs, llvm::FixedVectorType::get(builder.getInt16Ty(), 8)), mask);
}

Value *wordByWord(llvm::IRBuilderBase &builder, llvm::Intrinsic::ID multiply,
                  llvm::ArrayRef<Value *> operands) {
  Value *sum = operands[0];
  for (int member : {0, 1})
    sum = builder.CreateAdd(sum, builder.CreateIntrinsic(sum->getType(), multiply,
                                                         {wordsOf(builder, operands[2], member),
                                                          wordsOf(builder, operands[1], member)}));
  return sum;
}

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
    Row{DotBytes, "i8mm", 128, llvm::Intrinsic::aarch64_neon_usdot, onBytes},
    Row{MultiplyByteMatrices, "i8mm", 128, llvm::Intrinsic::aarch64_neon_usmmla, onBytes},
    Row{DotSignedBytes, "dotprod", 128, llvm::Intrinsic::aarch64_neon_sdot, onBytesSwapped},
    Row{DotWords, "asimd", 128, llvm::Intrinsic::aarch64_neon_smull, wordByWord},
    Row{RoundToInt, "asimd", 128, llvm::Intrinsic::aarch64_neon_fcvtns, withSameLanes},
    Row{DotWords, "neon", 128, llvm::Intrinsic::arm_neon_vmulls, wordByWord},
};

int lanesOf(const Value *value) {
  const auto *vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

Value *emitRegister(llvm::IRBuilderBase &builder, const Row &row,
                    llvm::SmallVector<Value *> operands) {
  if (row.emit)
    return row.emit(builder, row.intrinsic, operands);
  llvm::FunctionType *signature = llvm::Intrinsic::getType(builder.getContext(), row.intrinsic);
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = builder.CreateBitCast(operands[i], signature->getParamType(i));
  return builder.CreateBitCast(builder.CreateIntrinsic(row.intrinsic, {}, operands),
                               llvm::FixedVectorType::get(builder.getInt32Ty(), row.bits / 32));
}

/// Calls the instruction on each register's worth of lanes.
Value *emitRow(llvm::IRBuilderBase &builder, const Row &row, std::span<Value *const> operands) {
  int lanes = row.bits / 32;
  if (lanesOf(operands[0]) == lanes)
    return emitRegister(builder, row, {operands.begin(), operands.end()});
  llvm::SmallVector<Value *> parts;
  for (int first = 0; first < lanesOf(operands[0]); first += lanes) {
    llvm::SmallVector<Value *> arguments;
    for (Value *operand : operands)
      arguments.push_back(
          builder.CreateShuffleVector(operand, llvm::createSequentialMask(first, lanes, 0)));
    parts.push_back(emitRegister(builder, row, arguments));
  }
  return llvm::concatenateVectors(builder, parts);
}

/// Calls an instruction that works on a general register for each lane.
Value *laneByLane(llvm::IRBuilderBase &builder, llvm::Intrinsic::ID intrinsic,
                  llvm::ArrayRef<Value *> operands) {
  Value *result = llvm::PoisonValue::get(operands[0]->getType());
  for (int lane = 0; lane < lanesOf(result); ++lane) {
    llvm::SmallVector<Value *> scalars;
    for (Value *operand : operands)
      scalars.push_back(builder.CreateExtractElement(operand, lane));
    result =
        builder.CreateInsertElement(result, builder.CreateIntrinsic(intrinsic, {}, scalars), lane);
  }
  return result;
}

/// For a processor with no vectors: adds the products of each lane's parts, which have `bits` each.
Value *addProductsOfParts(llvm::IRBuilderBase &builder, std::span<Value *const> operands, int bits,
                          bool isSigned) {
  Value *sum = operands[0];
  for (int above = 32 - bits; above >= 0; above -= bits) {
    auto part = [&](Value *lanes, bool hasSign) {
      Value *raised = builder.CreateShl(lanes, above);
      return hasSign ? builder.CreateAShr(raised, 32 - bits)
                     : builder.CreateLShr(raised, 32 - bits);
    };
    sum = builder.CreateAdd(
        sum, builder.CreateMul(part(operands[1], isSigned), part(operands[2], true)));
  }
  return sum;
}

Value *asWords(llvm::IRBuilderBase &builder, Value *lanes) {
  return builder.CreateBitCast(
      lanes, llvm::FixedVectorType::get(builder.getInt16Ty(), 2 * lanesOf(lanes)));
}

/// In the form that LLVM turns into one instruction, where there is one.
Value *multiplyWordPairs(llvm::IRBuilderBase &builder, Value *a, Value *b) {
  auto *wide = llvm::FixedVectorType::get(builder.getInt32Ty(), 2 * lanesOf(a));
  Value *products = builder.CreateMul(builder.CreateSExt(asWords(builder, a), wide),
                                      builder.CreateSExt(asWords(builder, b), wide));
  auto members = [&](int first) {
    return builder.CreateShuffleVector(products, llvm::createStrideMask(first, 2, lanesOf(a)));
  };
  return builder.CreateAdd(members(0), members(1));
}

Value *multiplyBytePairs(llvm::IRBuilderBase &builder, const Target &target, Value *a, Value *b) {
  auto products = [&](int part) {
    return builder.CreateMul(asWords(builder, widenBytes(builder, target, a, part, false)),
                             asWords(builder, widenBytes(builder, target, b, part, true)));
  };
  return builder.CreateBitCast(builder.CreateAdd(products(0), products(1)), a->getType());
}

Value *dotBytesAsWords(llvm::IRBuilderBase &builder, const Target &target,
                       std::span<Value *const> operands, bool isSigned) {
  Value *sum = operands[0];
  for (int part : {0, 1}) {
    std::array terms = {sum, widenBytes(builder, target, operands[1], part, isSigned),
                        widenBytes(builder, target, operands[2], part, true)};
    sum = emitPrimitive(builder, target, DotWords, terms);
  }
  return sum;
}

Value *byteMatricesAsDots(llvm::IRBuilderBase &builder, const Target &target,
                          std::span<Value *const> operands) {
  Value *sum = operands[0];
  for (int half : {0, 1}) {
    llvm::SmallVector<int> rows;
    llvm::SmallVector<int> columns;
    for (int lane = 0; lane < lanesOf(sum); ++lane) {
      rows.push_back(lane / 2 * 2 + half);
      columns.push_back(lane / 4 * 4 + lane % 2 * 2 + half);
    }
    std::array terms = {sum, builder.CreateShuffleVector(operands[1], rows),
                        builder.CreateShuffleVector(operands[2], columns)};
    sum = emitPrimitive(builder, target, DotBytes, terms);
  }
  return sum;
}

Value *expand(llvm::IRBuilderBase &builder, const Target &target, Primitive primitive,
              std::span<Value *const> operands) {
  switch (primitive) {
  case MultiplyBytePairs:
    return multiplyBytePairs(builder, target, operands[0], operands[1]);
  case MultiplyWordPairs:
    if (!target.isScalar())
      return multiplyWordPairs(builder, operands[0], operands[1]);
    return expand(
        builder, target, DotWords,
        {{llvm::Constant::getNullValue(operands[0]->getType()), operands[0], operands[1]}});
  case DotBytes:
  case DotSignedBytes:
    if (target.isScalar() && !target.canUse("dsp"))
      return addProductsOfParts(builder, operands, 8, primitive == DotSignedBytes);
    return dotBytesAsWords(builder, target, operands, primitive == DotSignedBytes);
  case MultiplyByteMatrices:
    return byteMatricesAsDots(builder, target, operands);
  case DotWords:
    if (target.canUse("dsp"))
      return laneByLane(builder, llvm::Intrinsic::arm_smlad,
                        {operands[1], operands[2], operands[0]});
    if (target.isScalar())
      return addProductsOfParts(builder, operands, 16, true);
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
    if (row.primitive == primitive && target.canUse(row.feature) &&
        lanesOf(operands[0]) * 32 % row.bits == 0)
      return emitRow(builder, row, operands);
  return expand(builder, target, primitive, operands);
}

Value *widenBytes(llvm::IRBuilderBase &builder, const Target &target, Value *lanes, int part,
                  bool isSigned) {
  if (target.canUse("dsp"))
    return laneByLane(builder, isSigned ? llvm::Intrinsic::arm_sxtb16 : llvm::Intrinsic::arm_uxtb16,
                      builder.CreateIntrinsic(
                          lanes->getType(), llvm::Intrinsic::fshr,
                          {lanes, lanes, llvm::ConstantInt::get(lanes->getType(), 8 * part)}));
  Value *words = asWords(builder, lanes);
  words = isSigned    ? builder.CreateAShr(builder.CreateShl(words, part == 0 ? 8 : 0), 8)
          : part == 0 ? builder.CreateAnd(words, 0xff)
                      : builder.CreateLShr(words, 8);
  return builder.CreateBitCast(words, lanes->getType());
}

std::vector<Value *> emitFence(llvm::IRBuilderBase &builder, const Target &target,
                               std::span<Value *const> vectors) {
  // Here a vector may not fit a register.
  if (target.isEmulated() || target.isScalar())
    return {vectors.begin(), vectors.end()};
  std::vector<llvm::Type *> types;
  std::string outputs;
  std::string inputs;
  for (Value *vector : vectors) {
    outputs += concat(types.empty() ? "=" : ",=", target.hasNeon() ? "w" : "v");
    inputs += concat(",", types.size());
    types.push_back(vector->getType());
  }
  llvm::Type *result =
      types.size() == 1 ? types[0] : llvm::StructType::get(builder.getContext(), types);
  llvm::CallInst *call =
      builder.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), "",
                                              outputs + inputs, true),
                         {vectors.data(), vectors.size()});
  // Constants may still leave the loop around it.
  call->addFnAttr(llvm::Attribute::WillReturn);
  call->setDoesNotThrow();
  std::vector<Value *> fenced(types.size());
  for (unsigned i = 0; i < types.size(); ++i)
    fenced[i] = types.size() == 1 ? call : builder.CreateExtractValue(call, i);
  return fenced;
}

} // namespace qc::cpu
