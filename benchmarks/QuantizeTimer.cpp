// Times quantizeTensor and dequantizeTensor for benchmarks/quantize.py, which loads it as a module.
#include "qc/Tensor/Codes.h"

#include <chrono>
#include <cstring>

namespace {

template <typename Work>
double secondsEach(int64_t repeats, Work work) {
  auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < repeats; ++i)
    work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
}

} // namespace

/// Fills `codes`, and gives the seconds that one call takes each way, allocation included.
extern "C" void timeCodes(const std::byte *real, const int64_t *extents, int64_t rank, int64_t axis,
                          const float *scales, const int32_t *offsets, int64_t repeats,
                          uint8_t *codes, double *seconds) {
  using namespace qc;
  Tensor tensor = Tensor::borrow(Type(ElemKind::Float32, shapeOf(Extents(extents, extents + rank))),
                                 real, nullptr);
  Quantization quantization =
      Quantization::perAxis(ElemKind::UInt8, static_cast<int>(axis),
                            {scales, scales + extents[axis]}, {offsets, offsets + extents[axis]});
  Tensor quantized = quantizeTensor(tensor, quantization);
  std::memcpy(codes, quantized.bytes().data(), quantized.bytes().size());
  seconds[0] = secondsEach(repeats, [&] { quantizeTensor(tensor, quantization); });
  seconds[1] = secondsEach(repeats, [&] { dequantizeTensor(quantized); });
}
