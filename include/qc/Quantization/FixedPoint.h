// A scale as a multiplier and a shift, for backends with no floating-point unit.
#pragma once

#include "qc/Support/Error.h"

#include <cstdint>

namespace qc {

/// Stands for multiplier / 2^shift. A power of two below 1 has the multiplier 1, and a whole number
/// has the shift 0.
struct FixedPointScale {
  int32_t multiplier = 1;
  int shift = 0; ///< From 0 to 62.

  /// Exactly `scale`, which is positive and below 2^31. One that is so small that every int32 would
  /// round to zero has the multiplier 0.
  static Result<FixedPointScale> of(float scale);

  /// value * scale + offset, rounded half to even before the offset, and saturated.
  int32_t apply(int32_t value, int32_t offset = 0) const;

  bool operator==(const FixedPointScale &) const = default;
};

} // namespace qc
