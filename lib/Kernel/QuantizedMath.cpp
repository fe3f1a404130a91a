#include "qc/Kernel/QuantizedMath.h"

#include "qc/Kernel/Math.h"

namespace qc {
namespace {

using enum ElemKind;

bool needsFloat64(ElemKind storage) { return sizeOf(storage) >= sizeOf(Float32); }

Expr saturate(const Expr &value, ElemKind storage) {
  return cast(storage, clamp(value, lowestOf(storage), highestOf(storage)));
}

} // namespace

Expr roundToCode(const Expr &steps, const Expr &offset, ElemKind storage) {
  Expr number = select(isNumber(steps), steps, 0);
  if (needsFloat64(storage))
    return cast(storage, roundHalfEven(cast(Float64, number)) + cast(Float64, offset));
  // Where zero is the lowest code, one operation both bounds the value and removes NaN.
  if (offset == Expr::number(Int32, lowestOf(storage)) && steps.range().mayBeNaN)
    number = maximum(0, steps);
  return saturate(roundToInt(clamp(number, -roundToIntLimit, roundToIntLimit)) + offset, storage);
}

Expr quantize(const Expr &real, const Expr &scale, const Expr &offset, ElemKind storage) {
  ElemKind working = needsFloat64(storage) ? Float64 : Float32;
  return roundToCode(cast(working, real) * (1 / cast(working, scale)), offset, storage);
}

Expr dequantize(const Expr &code, const Expr &scale, const Expr &offset) {
  if (needsFloat64(code.kind()))
    return cast(Float32, (cast(Float64, code) - cast(Float64, offset)) * cast(Float64, scale));
  return cast(Float32, cast(Int32, code) - offset) * scale;
}

Expr shiftToCode(const Expr &sum, const Expr &shift, const Expr &offset, ElemKind storage) {
  // Adding just under a half, and the last bit of the quotient, rounds ties to even.
  constexpr double headroom = 1 << 30;
  ElemKind kind = sum.range().isWithin(-headroom, headroom) ? Int32 : Int64;
  Expr value = cast(kind, sum);
  Expr bits = cast(kind, shift);
  Expr underHalf = (Expr::number(kind, 1) << (bits - 1)) - 1;
  Expr rounded = (value + underHalf + ((value >> bits) & 1)) >> bits;
  return saturate(rounded + cast(kind, offset), storage);
}

} // namespace qc
