// The LLVM instructions for each scalar operation, with the meaning that qc/Kernel/Expr.h gives it.
#include "ExprEmitter.h"

namespace qc::cpu {
namespace {

using llvm::CmpInst;

Value *emitFloatOperation(StepEmitter &step, ExprOp op, Value *a, Value *b) {
  switch (op) {
  case ExprOp::Add:
    return step.CreateFAdd(a, b);
  case ExprOp::Sub:
    return step.CreateFSub(a, b);
  case ExprOp::Mul:
    return step.CreateFMul(a, b);
  case ExprOp::Div:
    return step.CreateFDiv(a, b);
  case ExprOp::Min:
    return step.CreateSelect(step.CreateFCmpOLT(b, a), b, a);
  case ExprOp::Max:
    return step.CreateSelect(step.CreateFCmpOLT(a, b), b, a);
  case ExprOp::Less:
    return step.CreateFCmpOLT(a, b);
  case ExprOp::LessEqual:
    return step.CreateFCmpOLE(a, b);
  case ExprOp::Equal:
    return step.CreateFCmpOEQ(a, b);
  case ExprOp::Sqrt:
    return step.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
  default:
    return step.primitive(Primitive::RoundToInt, {a});
  }
}

Value *emitCast(StepEmitter &step, const Expr &expr, Value *x) {
  ElemKind to = expr.kind();
  const Expr &from = expr.operand(0);
  llvm::Type *type = x->getType()->getWithNewType(step.typeOf(to));
  Value *zero = llvm::Constant::getNullValue(x->getType());
  if (to == ElemKind::Bool)
    return isFloat(from.kind()) ? step.CreateFCmpUNE(x, zero) : step.CreateICmpNE(x, zero);
  if (!isFloat(from.kind())) {
    if (!isFloat(to))
      return step.CreateIntCast(x, type, isSigned(from.kind()));
    return isSigned(from.kind()) ? step.CreateSIToFP(x, type) : step.CreateUIToFP(x, type);
  }
  if (isFloat(to))
    return step.CreateFPCast(x, type);
  if (from.range().fits(to))
    return isSigned(to) ? step.CreateFPToSI(x, type) : step.CreateFPToUI(x, type);
  // LLVM saturates a vector one lane at a time. A float holds these limits exactly.
  if (sizeOf(to) <= 2) {
    auto limit = [&](int64_t code) { return llvm::ConstantFP::get(x->getType(), code); };
    Value *number = step.CreateSelect(step.CreateFCmpORD(x, x), x, zero);
    Value *held = emitFloatOperation(
        step, ExprOp::Min, emitFloatOperation(step, ExprOp::Max, number, limit(lowestOf(to))),
        limit(highestOf(to)));
    return step.CreateTrunc(step.CreateFPToSI(held, type->getWithNewBitWidth(32)), type);
  }
  return step.CreateIntrinsic(isSigned(to) ? llvm::Intrinsic::fptosi_sat
                                           : llvm::Intrinsic::fptoui_sat,
                              {type, x->getType()}, {x});
}

Value *emitIntegerDivision(StepEmitter &step, const Expr &expr, Value *a, Value *b) {
  bool isQuotient = expr.op() == ExprOp::Div;
  llvm::Type *type = a->getType();
  const Range &divisor = expr.operand(1).range();
  // Positions nearly always fit 32 bits, where division by a constant is cheap, in vectors too.
  if (expr.operand(0).range().fits(ElemKind::UInt32) && divisor.isWithin(1, UINT32_MAX)) {
    llvm::Type *narrow = type->getWithNewBitWidth(32);
    Value *result =
        step.CreateBinOp(isQuotient ? llvm::Instruction::UDiv : llvm::Instruction::URem,
                         step.CreateZExtOrTrunc(a, narrow), step.CreateZExtOrTrunc(b, narrow));
    return step.CreateZExtOrTrunc(result, type);
  }
  // The processor traps on 0, and on -1 with the lowest dividend. For both, a * b is the quotient.
  Value *traps = step.CreateIsNull(b);
  if (isSigned(expr.kind()))
    traps = step.CreateOr(traps, step.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type)));
  Value *safe = step.CreateSelect(traps, llvm::ConstantInt::get(type, 1), b);
  if (!isQuotient)
    return isSigned(expr.kind()) ? step.CreateSRem(a, safe) : step.CreateURem(a, safe);
  Value *quotient = isSigned(expr.kind()) ? step.CreateSDiv(a, safe) : step.CreateUDiv(a, safe);
  return step.CreateSelect(traps, step.CreateMul(a, b), quotient);
}

Value *emitIntegerOperation(StepEmitter &step, const Expr &expr, Value *a, Value *b) {
  bool hasSign = isSigned(expr.operand(0).kind());
  switch (expr.op()) {
  case ExprOp::Add:
    return step.CreateAdd(a, b);
  case ExprOp::Sub:
    return step.CreateSub(a, b);
  case ExprOp::Mul:
    return step.CreateMul(a, b);
  case ExprOp::Min:
    return step.CreateBinaryIntrinsic(hasSign ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, a,
                                      b);
  case ExprOp::Max:
    return step.CreateBinaryIntrinsic(hasSign ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, a,
                                      b);
  case ExprOp::And:
    return step.CreateAnd(a, b);
  case ExprOp::Or:
    return step.CreateOr(a, b);
  case ExprOp::Xor:
    return step.CreateXor(a, b);
  case ExprOp::ShiftLeft:
    return step.CreateShl(a, b);
  case ExprOp::ShiftRight:
    return hasSign ? step.CreateAShr(a, b) : step.CreateLShr(a, b);
  case ExprOp::Less:
    return step.CreateICmp(hasSign ? CmpInst::ICMP_SLT : CmpInst::ICMP_ULT, a, b);
  case ExprOp::LessEqual:
    return step.CreateICmp(hasSign ? CmpInst::ICMP_SLE : CmpInst::ICMP_ULE, a, b);
  case ExprOp::Equal:
    return step.CreateICmpEQ(a, b);
  default:
    return emitIntegerDivision(step, expr, a, b);
  }
}

} // namespace

Value *emitOperation(StepEmitter &step, const Expr &expr, const Values &operands) {
  Value *a = operands.front();
  switch (expr.op()) {
  case ExprOp::Select:
    return step.CreateSelect(a, operands[1], operands[2]);
  case ExprOp::Cast:
    return emitCast(step, expr, a);
  case ExprOp::Bitcast:
    return step.CreateBitCast(a, a->getType()->getWithNewType(step.typeOf(expr.kind())));
  default:
    return isFloat(expr.operand(0).kind()) ? emitFloatOperation(step, expr.op(), a, operands.back())
                                           : emitIntegerOperation(step, expr, a, operands.back());
  }
}

} // namespace qc::cpu
