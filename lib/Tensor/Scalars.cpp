#include "qc/Tensor/Scalars.h"

#include <cmath>
#include <limits>

namespace qc {

Tensor scalarOfKind(ElemKind kind, double value) {
  return visitKind(kind, [&]<typename T>(T zero) {
    if constexpr (isInteger(kindOf<T>)) {
      using Limits = std::numeric_limits<T>;
      if (std::isnan(value))
        return Tensor::scalar(zero);
      if (value <= Limits::lowest() || value >= static_cast<double>(Limits::max()))
        return Tensor::scalar(value > 0 ? Limits::max() : Limits::lowest());
    }
    return Tensor::scalar(static_cast<T>(value));
  });
}

} // namespace qc
