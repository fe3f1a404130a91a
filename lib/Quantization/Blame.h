// Says in an error which of the quantizer's inputs it lies in.
#pragma once

#include "qc/Quantization/Quantizer.h"

namespace qc {

/// A caller need not name its inputs, so `origin` may be empty.
template <typename T>
Result<T> blame(const std::string &origin, Result<T> result) {
  return origin.empty() ? std::move(result) : std::move(result).within(origin);
}

inline Error missingRange(const std::string &tensor, const QuantizeOptions &options) {
  Status fault = invalidInput("the profile has no range for tensor ", quote(tensor));
  return blame(options.profileOrigin, std::move(fault)).error();
}

} // namespace qc
