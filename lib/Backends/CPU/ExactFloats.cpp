#include "ExactFloats.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <cmath>

namespace qc::cpu {
namespace {

/// Beside such a constant a denormal counts as zero does, and no difference is a denormal.
bool dwarfsDenormals(const llvm::Value *operand) {
  const auto *constant = llvm::dyn_cast<llvm::Constant>(operand);
  const auto *number =
      constant ? llvm::dyn_cast_or_null<llvm::ConstantFP>(constant->getSplatValue()) : nullptr;
  return number && std::abs(number->getValue().convertToFloat()) >= 0x1p-100F;
}

/// NEON has no division or square root, and its conversions give zero for a denormal, as they must.
bool feelsDenormals(const llvm::Instruction &instruction) {
  if (!llvm::isa<llvm::BinaryOperator, llvm::FCmpInst>(instruction))
    return false;
  const llvm::Type *type = instruction.getOperand(0)->getType();
  return type->isVectorTy() && type->getScalarType()->isFloatTy() &&
         (instruction.getOpcode() == llvm::Instruction::FMul ||
          llvm::none_of(instruction.operands(), dwarfsDenormals));
}

void splitIntoLanes(llvm::Instruction &instruction) {
  llvm::IRBuilder<> builder(&instruction);
  auto *type = llvm::cast<llvm::FixedVectorType>(instruction.getType());
  llvm::Value *whole = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < type->getNumElements(); ++lane) {
    llvm::Instruction *scalar = instruction.clone();
    scalar->mutateType(type->getElementType());
    for (llvm::Use &operand : scalar->operands())
      operand.set(builder.CreateExtractElement(operand, lane));
    whole = builder.CreateInsertElement(whole, builder.Insert(scalar), lane);
  }
  instruction.replaceAllUsesWith(whole);
  instruction.eraseFromParent();
}

} // namespace

void keepDenormalsFromNeon(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::make_early_inc_range(llvm::instructions(function)))
      if (feelsDenormals(instruction))
        splitIntoLanes(instruction);
}

} // namespace qc::cpu
