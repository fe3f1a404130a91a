// Conversion between real values and quantized codes, for constants.
// Kernels do the same arithmetic at run time (qc/Kernel/QuantizedMath.h).
#pragma once

#include "qc/Tensor/Tensor.h"

namespace qc {

/// Multiplies by the float32 reciprocal of the scale, rounds half to even, adds the offset and
/// saturates. NaN becomes the offset. 32-bit codes are computed in double.
int64_t quantizeValue(float real, float scale, int32_t offset, ElemKind storage);
float dequantizeValue(int64_t code, float scale, int32_t offset, ElemKind storage);

/// `real` is float32, and `quantization` fits its shape.
Tensor quantizeTensor(const Tensor &real, const Quantization &quantization);
/// `codes` has a quantized type.
Tensor dequantizeTensor(const Tensor &codes);

/// Calls `visit(first, count, pair)` for each run of elements that share a scale and an offset.
template <typename Visit>
void forEachParameterRun(const Type &type, Visit visit) {
  const Quantization &quantization = type.quantization();
  int64_t size = type.elementCount();
  if (!quantization.axis) {
    visit(int64_t{0}, size, int64_t{0});
    return;
  }
  int64_t length = type.dim(*quantization.axis).value();
  int64_t run = denseStrides(type.extents())[*quantization.axis];
  int64_t blocks = quantization.pairShape(type.shape())[*quantization.axis].value();
  if (run == 1) {
    for (int64_t row = 0; row * length < size; ++row)
      for (int64_t block = 0, start = 0; block < blocks; ++block, start += quantization.blockSize)
        visit(row * length + start, std::min(quantization.blockSize, length - start),
              quantization.isBlocked ? row * blocks + block : block);
    return;
  }
  for (int64_t first = 0, position = 0; first < size; first += run, ++position) {
    int64_t block = position % length / quantization.blockSize;
    if (!quantization.isBlocked)
      visit(first, run, block);
    for (int64_t i = 0; quantization.isBlocked && i < run; ++i)
      visit(first + i, int64_t{1}, (position / length * blocks + block) * run + i);
  }
}

} // namespace qc
