// The weight that an interpolation gives to an element, by its distance from the point.
#pragma once

#include "qc/Kernel/Math.h"

namespace qc {

inline Expr linearWeight(const Expr &distance) { return maximum(1 - abs(distance), 0); }

/// Keys' cubic convolution, whose slope at a distance of 1 is `a`.
inline Expr cubicWeight(const Expr &distance, float a) {
  Expr x = abs(distance);
  return select(lessEqual(x, 1), (x * (a + 2) - (a + 3)) * x * x + 1,
                select(less(x, 2), (((x - 5) * x + 8) * x - 4) * a, 0));
}

} // namespace qc
