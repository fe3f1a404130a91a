// Chooses how much of a tensor's range its codes cover.
#pragma once

#include "qc/Quantization/Profile.h"

namespace qc {

enum class Calibration {
  Auto,       ///< qc's best choice, which may change between versions.
  MinMax,     ///< Everything that was seen.
  Percentile, ///< All but the outermost 0.01% of the values at each end.
  Mse,        ///< The range with the least squared error of rounding and clipping together.
  Kl,         ///< The range whose codes keep the distribution best, by relative entropy.
};

/// A part of `tensor.range`, for codes of kind `storage`. Without a histogram it is all of it.
RealRange calibrate(const TensorProfile &tensor, Calibration method, Schema schema,
                    ElemKind storage = ElemKind::Int8);

} // namespace qc
