// Chooses how much of a tensor's range its codes cover.
#pragma once

#include "qc/Quantization/Profile.h"

namespace qc {

enum class Calibration {
  Auto,       ///< qc's best choice, which may change between versions.
  MinMax,     ///< Everything that was seen.
  Percentile, ///< All but the outermost 0.01% of the values at each end.
  Mse,        ///< The range with the least squared error of rounding and clipping together.
};

/// A part of `tensor.range`, for 8-bit codes. Without a histogram it is all of it.
RealRange calibrate(const TensorProfile &tensor, Calibration method, Schema schema);

} // namespace qc
