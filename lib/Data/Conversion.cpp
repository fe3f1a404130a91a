#include "Conversion.h"

#include "qc/Tensor/Codes.h"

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

/// Whole numbers far outside the input's range are surely codes, and would all saturate.
Result<Tensor> quantizeSample(const Type &type, const Tensor &real) {
  const Quantization &grid = type.quantization();
  QC_TRY(type.verify());
  float reach = 2 * std::ranges::max(grid.scales) *
                static_cast<float>(highestOf(grid.storage) - lowestOf(grid.storage));
  std::span<const float> values = real.values<float>();
  if (std::ranges::all_of(values, [](float x) { return x == std::floor(x); }) &&
      std::ranges::any_of(values, [&](float x) { return std::abs(x) > reach; }))
    return invalidInput("floats are taken as real values, and these lie far outside ", type,
                        "; give codes as integers");
  return quantizeTensor(real, grid);
}

} // namespace

Result<Tensor> convertTo(const Type &input, const Tensor &tensor) {
  Type type = input.withShape(tensor.type().shape());
  if (tensor.kind() == type.kind())
    return tensor.withType(type);
  if (type.isQuantized() && isFloat(tensor.kind()))
    return quantizeSample(type, QC_TRY(convertTo(type.real(), tensor)));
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
