// Chooses the scale and offset that cover a range of real values.
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

struct RealRange {
  float min = 0;
  float max = 0;

  bool operator==(const RealRange &) const = default;
};

enum class Schema {
  Asymmetric,        ///< The codes span the range.
  Symmetric,         ///< The offset is 0.
  SymmetricUnsigned, ///< Asymmetric for a range with no negative values, and otherwise symmetric.
  PowerOfTwo,        ///< Symmetric, with a scale that is a power of two.
};

/// Scales stay within these, so that they and their reciprocals are normal float32 numbers.
inline constexpr float smallestScale = 0x1p-126F;
inline constexpr float largestScale = 0x1p126F;

/// One scale and offset for `range` widened to include zero. `storage` is Int8, Int16 or Int32.
Quantization chooseParameters(RealRange range, Schema schema, ElemKind storage = ElemKind::Int8);

/// Parameters that cover the values of a float32 or float16 tensor, NaN aside: one pair for all of
/// it, or one for each slice of `step` positions along `axis`.
Result<Quantization> chooseParametersFor(const Tensor &tensor, Schema schema,
                                         ElemKind storage = ElemKind::Int8,
                                         std::optional<int> axis = {}, int64_t step = 1);

/// The smallest scale that `schema` allows and that is at least `wanted`, or else the largest.
float legalScale(double wanted, Schema schema);

/// Whether `schema` allows every scale and offset of `quantization`.
Status checkParameters(const Quantization &quantization, Schema schema);

} // namespace qc
