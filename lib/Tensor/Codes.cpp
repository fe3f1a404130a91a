#include "qc/Tensor/Codes.h"

#include "qc/Support/StandardFloats.h"

#include <cmath>
#include <limits>

namespace qc {
namespace {

/// 32-bit codes do not fit a float32's 24 bits.
template <typename Code>
using WorkingFloat = std::conditional_t<(sizeof(Code) < 4), float, double>;

template <typename Code>
void quantizeRun(const float *real, Code *codes, int64_t count, float scale, int32_t offset) {
  using Float = WorkingFloat<Code>;
  using Wide = std::conditional_t<(sizeof(Code) < 4), int32_t, int64_t>;
  // Adding and removing this leaves no fraction bits, which rounds half to even in vector code.
  constexpr Float rounder = Float(1.5) / std::numeric_limits<Float>::epsilon();
  Float reciprocal = 1 / static_cast<Float>(scale);
  Float lowest = static_cast<Float>(std::numeric_limits<Code>::min()) - offset;
  Float highest = static_cast<Float>(std::numeric_limits<Code>::max()) - offset;
  for (int64_t i = 0; i < count; ++i) {
    Float steps = real[i] * reciprocal;
    steps = std::clamp(std::isnan(steps) ? 0 : steps, lowest, highest);
    codes[i] = static_cast<Code>(static_cast<Wide>(steps + rounder - rounder) + offset);
  }
}

template <typename Code>
void dequantizeRun(const Code *codes, float *real, int64_t count, float scale, int32_t offset) {
  using Float = WorkingFloat<Code>;
  for (int64_t i = 0; i < count; ++i)
    real[i] = static_cast<float>((static_cast<Float>(codes[i]) - offset) * scale);
}

} // namespace

int64_t quantizeValue(float real, float scale, int32_t offset, ElemKind storage) {
  return visitKind(storage, [&](auto code) {
    quantizeRun(&real, &code, 1, scale, offset);
    return static_cast<int64_t>(code);
  });
}

float dequantizeValue(int64_t code, float scale, int32_t offset, ElemKind storage) {
  return visitKind(storage, [&](auto zero) {
    auto stored = static_cast<decltype(zero)>(code);
    float real = 0;
    dequantizeRun(&stored, &real, 1, scale, offset);
    return real;
  });
}

Tensor quantizeTensor(const Tensor &real, const Quantization &quantization) {
  StandardFloats floats;
  Tensor codes(Type(quantization, real.type().shape()));
  visitKind(quantization.storage, [&](auto zero) {
    const float *from = real.values<float>().data();
    auto *to = codes.mutableValues<decltype(zero)>().data();
    forEachParameterRun(codes.type(), [&](int64_t first, int64_t count, int64_t pair) {
      quantizeRun(from + first, to + first, count, quantization.scales[pair],
                  quantization.offsets[pair]);
    });
    for (int64_t i = 0; quantization.isFourBit && i < codes.size(); ++i)
      to[i] = std::clamp<int64_t>(to[i], quantization.lowestCode(), quantization.highestCode());
  });
  return codes;
}

Tensor dequantizeTensor(const Tensor &codes) {
  StandardFloats floats;
  Tensor real(codes.type().real());
  const Quantization &quantization = codes.type().quantization();
  visitKind(codes.kind(), [&](auto zero) {
    const auto *from = codes.values<decltype(zero)>().data();
    float *to = real.mutableValues<float>().data();
    forEachParameterRun(codes.type(), [&](int64_t first, int64_t count, int64_t pair) {
      dequantizeRun(from + first, to + first, count, quantization.scales[pair],
                    quantization.offsets[pair]);
    });
  });
  return real;
}

} // namespace qc
