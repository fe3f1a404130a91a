#include "Narrowing.h"

#include <llvm/IR/IntrinsicsX86.h>

namespace qc::cpu {
namespace {

using enum ElemKind;

constexpr int packedLanes = 16;

bool hasConstant(const Expr &expr, ExprOp op) {
  return expr.op() == op && expr.operand(1).isConstant();
}

/// Drops the bounds that saturation applies anyway. The instruction rounds whatever int32 cannot
/// hold to its lowest value, which is right only for negative numbers.
Expr withoutBounds(const Expr &steps, double lowest, double highest) {
  if (hasConstant(steps, ExprOp::Max) && steps.operand(1).value().real <= lowest)
    return withoutBounds(steps.operand(0), lowest, highest);
  if (!hasConstant(steps, ExprOp::Min) || steps.operand(1).value().real < highest)
    return steps;
  Expr inner = withoutBounds(steps.operand(0), lowest, highest);
  return inner.range().highest < 0x1p31 ? inner : minimum(inner, steps.operand(1));
}

/// Two or four registers. Each pack works within halves of a register, and one shuffle at the end
/// makes up for all of them.
Value *packBytes(StepEmitter &step, Value *wide, int first, int count, const Narrowing &narrowing) {
  Values words;
  for (int lane = first; lane < first + count; lane += packedLanes) {
    Value *packed =
        step.CreateIntrinsic(llvm::Intrinsic::x86_avx2_packssdw, {},
                             {step.lanesOf(wide, lane, 8), step.lanesOf(wide, lane + 8, 8)});
    words.push_back(step.CreateBinaryIntrinsic(
        llvm::Intrinsic::sadd_sat, packed,
        llvm::ConstantInt::getSigned(packed->getType(), narrowing.offset)));
  }
  using namespace llvm::Intrinsic;
  bool hasSign = isSigned(narrowing.kind);
  Value *bytes =
      count == packedLanes
          ? step.CreateIntrinsic(hasSign ? x86_sse2_packsswb_128 : x86_sse2_packuswb_128, {},
                                 {step.lanesOf(words[0], 0, 8), step.lanesOf(words[0], 8, 8)})
          : step.CreateIntrinsic(hasSign ? x86_avx2_packsswb : x86_avx2_packuswb, {}, words);
  std::vector<int> order(count);
  for (int lane = 0; lane < count; ++lane)
    order[lane] = lane / 4 % 2 * count / 2 + lane / 8 * 4 + lane % 4;
  return step.CreateShuffleVector(bytes, order);
}

} // namespace

std::optional<Narrowing> Narrowing::of(const Target &target, const Expr &narrow, int lanes) {
  ElemKind kind = narrow.kind();
  if (narrow.op() != ExprOp::Cast || !isInteger(kind) || sizeOf(kind) > 2 ||
      narrow.operand(0).kind() != Int32 || !narrow.operand(0).range().fits(kind))
    return std::nullopt;
  Expr wide = narrow.operand(0);
  for (auto [op, limit] : {std::pair(ExprOp::Min, highestOf(kind)), {ExprOp::Max, lowestOf(kind)}})
    if (hasConstant(wide, op) && wide.operand(1).value().integer == limit)
      wide = Expr(wide.operand(0));
  bool hasOffset = hasConstant(wide, ExprOp::Add);
  const Expr &rounded = hasOffset ? wide.operand(0) : wide;
  int64_t offset = hasOffset ? wide.operand(1).value().integer : 0;
  bool packs = target.canUse("avx2") && target.vectorBits() == 256 && lanes % packedLanes == 0 &&
               sizeOf(kind) == 1 && rounded.op() == ExprOp::RoundToInt &&
               std::abs(offset) <= 2 * UINT8_MAX;
  if (!packs)
    return Narrowing{kind, wide};
  return Narrowing{
      kind, withoutBounds(rounded.operand(0), lowestOf(kind) - offset, highestOf(kind) - offset),
      offset};
}

Value *Narrowing::emit(StepEmitter &step, Value *value) const {
  if (source.kind() == Int32) {
    // LLVM uses the saturating instructions only if it sees both limits.
    auto limit = [&](int64_t code) { return llvm::ConstantInt::getSigned(value->getType(), code); };
    Value *above = step.CreateBinaryIntrinsic(llvm::Intrinsic::smax, value, limit(lowestOf(kind)));
    return step.convert(step.smaller(above, limit(highestOf(kind))), Int32, kind);
  }
  Value *wide = step.primitive(Primitive::RoundToInt, {value});
  int lanes =
      static_cast<int>(llvm::cast<llvm::FixedVectorType>(wide->getType())->getNumElements());
  int count = lanes % (2 * packedLanes) == 0 ? 2 * packedLanes : packedLanes;
  Values parts;
  for (int first = 0; first < lanes; first += count)
    parts.push_back(packBytes(step, wide, first, count, *this));
  return step.joinLanes(parts);
}

} // namespace qc::cpu
