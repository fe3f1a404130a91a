#include "Conversion.h"

#include <cmath>
#include <iomanip>
#include <limits>

namespace qc {
namespace {

/// Holds every value of every kind exactly.
using Wide = long double;
using Load = Wide (*)(const std::byte *elements, int64_t index);

Load loadOf(ElemKind kind) {
  return visitKind(kind, []<typename T>(T) -> Load {
    return [](const std::byte *elements, int64_t index) -> Wide {
      return reinterpret_cast<const T *>(elements)[index];
    };
  });
}

template <typename T>
Status convertElements(const Tensor &from, std::span<T> to) {
  Wide highest = 65504; // Of a Half, which numeric_limits does not know.
  Wide lowest = -highest;
  if constexpr (std::numeric_limits<T>::is_specialized) {
    lowest = std::numeric_limits<T>::lowest();
    highest = std::numeric_limits<T>::max();
  }
  bool mayRound = isFloat(from.kind()) && isFloat(kindOf<T>);
  Load load = loadOf(from.kind());
  const std::byte *elements = from.bytes().data();
  for (int64_t index = 0; index < from.size(); ++index) {
    Wide value = load(elements, index);
    bool inRange = value >= lowest && value <= highest;
    if (mayRound ? !inRange && std::isfinite(value) : !inRange || static_cast<T>(value) != value)
      return invalidInput("the ", from.kind(), " value ", std::setprecision(17), value,
                          " does not fit ", kindOf<T>);
    to[index] = static_cast<T>(value);
  }
  return {};
}

} // namespace

Result<Tensor> convertTo(const Type &input, const Tensor &tensor) {
  Type type = input.withShape(tensor.type().shape());
  if (tensor.kind() == type.kind())
    return tensor.withType(type);
  Tensor result(type);
  QC_TRY(visitKind(type.kind(), [&]<typename T>(T) {
    return convertElements(tensor, result.mutableValues<T>());
  }));
  return result;
}

std::optional<double> findNonFinite(const Tensor &tensor) {
  return visitKind(tensor.kind(), [&]<typename T>(T) -> std::optional<double> {
    if constexpr (isFloat(kindOf<T>))
      for (T value : tensor.values<T>())
        if (!std::isfinite(static_cast<double>(value)))
          return value;
    return std::nullopt;
  });
}

} // namespace qc
