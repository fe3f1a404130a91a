// The arithmetic between real values and codes that every backend shares.
// Scales are float32 expressions and offsets int32 ones.
#pragma once

#include "qc/Kernel/Expr.h"

namespace qc {

/// Rounds `steps` half to even, adds the offset and saturates. NaN becomes the offset.
Expr roundToCode(const Expr &steps, const Expr &offset, ElemKind storage);

/// roundToCode(real * (1 / scale)). 32-bit codes are computed in float64.
Expr quantize(const Expr &real, const Expr &scale, const Expr &offset, ElemKind storage);
Expr dequantize(const Expr &code, const Expr &scale, const Expr &offset);

/// Divides an integer sum by 2^shift, for a shift in 1..30, with roundToCode's rounding.
Expr shiftToCode(const Expr &sum, const Expr &shift, const Expr &offset, ElemKind storage);

} // namespace qc
