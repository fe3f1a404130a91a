#include "qc/Quantization/FixedPoint.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace qc {

Result<FixedPointScale> FixedPointScale::of(float scale) {
  if (std::isnan(scale) || scale <= 0 || scale >= 0x1p31F)
    return invalidInput("the scale ", scale, " has no fixed-point form");
  if (scale <= 0x1p-32F)
    return FixedPointScale{0, 0};
  int shift = std::max(std::numeric_limits<float>::digits - 1 - std::ilogb(scale), 0);
  auto multiplier = static_cast<uint32_t>(std::ldexp(scale, shift));
  int needless = std::min(std::countr_zero(multiplier), shift);
  return FixedPointScale{static_cast<int32_t>(multiplier >> needless), shift - needless};
}

int32_t FixedPointScale::apply(int32_t value, int32_t offset) const {
  int64_t product = int64_t{value} * multiplier;
  // Just under a half, and the rest of it where the result would be odd.
  if (shift > 0)
    product = (product + (int64_t{1} << (shift - 1)) - 1 + (product >> shift & 1)) >> shift;
  return static_cast<int32_t>(std::clamp<int64_t>(product + offset, INT32_MIN, INT32_MAX));
}

} // namespace qc
