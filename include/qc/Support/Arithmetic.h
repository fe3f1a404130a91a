// Integer helpers for sizes.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace qc {

/// For a non-negative `value` and a positive `divisor`.
constexpr int64_t ceilDiv(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0);
}
constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return ceilDiv(value, multiple) * multiple;
}

/// Sizes come from users' files, so they stick at the ends of int64, where a limit refuses them.
constexpr int64_t saturatingAdd(int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  int64_t sum = 0;
  return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? -Limits::max() : Limits::max();
}
constexpr int64_t saturatingMul(int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  int64_t result = 0;
  if (!__builtin_mul_overflow(a, b, &result))
    return result;
  return (a < 0) != (b < 0) ? -Limits::max() : Limits::max();
}

constexpr int64_t product(std::span<const int64_t> factors) {
  int64_t result = 1;
  for (int64_t factor : factors)
    result = saturatingMul(result, factor);
  return result;
}

} // namespace qc
