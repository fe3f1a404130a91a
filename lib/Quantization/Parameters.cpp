// The arithmetic of the four schemas.
#include "qc/Quantization/Parameters.h"

#include "qc/Support/Arithmetic.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Tensor/Codes.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace qc {
namespace {

/// For a range that holds only zero, which any scale covers.
constexpr float arbitraryScale = 0.1F;

double finiteEnd(float end) {
  constexpr float largest = std::numeric_limits<float>::max();
  return std::isnan(end) ? 0 : std::clamp(end, -largest, largest);
}

/// With an offset, int32 uses half its codes, so that code - offset still fits it.
double lowestWithOffset(ElemKind storage) {
  return static_cast<double>(lowestOf(storage)) / (storage == ElemKind::Int32 ? 2 : 1);
}

} // namespace

float legalScale(double wanted, Schema schema) {
  wanted = std::clamp<double>(wanted, smallestScale, largestScale);
  if (schema == Schema::PowerOfTwo) {
    float below = std::ldexp(1.0F, std::ilogb(wanted));
    return below < wanted ? 2 * below : below;
  }
  auto nearest = static_cast<float>(wanted);
  return nearest < wanted ? std::nextafter(nearest, largestScale) : nearest;
}

Quantization chooseParameters(RealRange range, Schema schema, ElemKind storage) {
  StandardFloats floats;
  double min = std::min(finiteEnd(range.min), 0.0);
  double max = std::max(finiteEnd(range.max), 0.0);
  if (min == max)
    return Quantization::perTensor(storage, legalScale(arbitraryScale, schema), 0);
  if (schema == Schema::Asymmetric || (schema == Schema::SymmetricUnsigned && min == 0)) {
    double lowest = lowestWithOffset(storage);
    double steps = -2 * lowest - 1;
    double offset = std::nearbyint(lowest - min / (max - min) * steps);
    return Quantization::perTensor(storage, legalScale((max - min) / steps, schema),
                                   static_cast<int32_t>(offset));
  }
  double reach = std::max(min / lowestOf(storage), max / highestOf(storage));
  return Quantization::perTensor(storage, legalScale(reach, schema), 0);
}

Result<Quantization> chooseParametersFor(const Tensor &tensor, Schema schema, ElemKind storage,
                                         std::optional<int> axis, int64_t step) {
  if (tensor.kind() != ElemKind::Float32 && tensor.kind() != ElemKind::Float16)
    return invalidInput("only float32 and float16 tensors are quantized, not ", tensor.type());
  if (storage != ElemKind::Int8 && storage != ElemKind::Int16 && storage != ElemKind::Int32)
    return invalidInput("the schemas are for int8, int16 and int32 codes, not ", storage);
  if (axis && (*axis < 0 || *axis >= tensor.type().rank() || step < 1))
    return invalidInput(tensor.type(), " has no slices of ", step, " along axis ", *axis);
  StandardFloats floats;
  Quantization chosen{storage, {}, {}, axis, axis ? step : 1};
  std::vector<RealRange> ranges(axis ? ceilDiv(tensor.extents()[*axis], step) : 1);
  auto cover = [&](auto values) {
    forEachParameterRun(Type(chosen, tensor.type().shape()),
                        [&](int64_t first, int64_t count, int64_t pair) {
                          auto &[min, max] = ranges[pair];
                          for (float value : values.subspan(first, count)) {
                            min = std::min(min, value);
                            max = std::max(max, value);
                          }
                        });
  };
  tensor.kind() == ElemKind::Float16 ? cover(tensor.values<Half>()) : cover(tensor.values<float>());
  for (RealRange range : ranges) {
    Quantization pair = chooseParameters(range, schema, storage);
    chosen.scales.push_back(pair.scales[0]);
    chosen.offsets.push_back(pair.offsets[0]);
  }
  return chosen;
}

Status checkParameters(const Quantization &quantization, Schema schema) {
  for (float scale : quantization.scales)
    if (std::isnan(scale) || legalScale(scale, schema) != scale)
      return invalidInput("the schema does not allow the scale ", scale);
  for (int32_t offset : quantization.offsets) {
    bool isUnsigned = offset == lowestWithOffset(quantization.storage);
    if (offset != 0 && schema != Schema::Asymmetric &&
        !(schema == Schema::SymmetricUnsigned && isUnsigned))
      return invalidInput("the schema does not allow the offset ", offset);
  }
  return {};
}

} // namespace qc
