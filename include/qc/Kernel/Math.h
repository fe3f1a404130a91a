// Functions that are written as expressions, so that no math library's rounding reaches a result.
#pragma once

#include "qc/Kernel/Expr.h"

namespace qc {

/// These take any kind of number.
Expr abs(const Expr &x);
Expr isNumber(const Expr &x);

/// These take float32 or float64.
Expr roundHalfEven(const Expr &x);
Expr floor(const Expr &x);
Expr ceil(const Expr &x);
/// Replaces every NaN by one bit pattern.
Expr canonicalNaN(const Expr &x);

/// Between float32 and the bits of a float16, as a uint16. Rounds half to even.
Expr toHalfBits(const Expr &x);
Expr fromHalfBits(const Expr &bits);

/// The rest are within a few units in the last place. These two take float32 or float64.
Expr exp(const Expr &x);
Expr log(const Expr &x);

/// These have the precision of float32.
Expr log1p(const Expr &x);
Expr tanh(const Expr &x);
Expr erf(const Expr &x);
Expr sigmoid(const Expr &x);
/// Their absolute error is that of float32 up to |x| = 1e9.
Expr sin(const Expr &x);
Expr cos(const Expr &x);
/// Its relative error grows with |exponent * log(base)|, unless the exponent is a small constant.
Expr pow(const Expr &base, const Expr &exponent);

} // namespace qc
