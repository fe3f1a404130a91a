// A contraction's constant weights, seen as a matrix of channels by depth for each group.
#pragma once

#include "qc/Kernel/Program.h"

namespace qc {

/// How far an operand moves in memory for a step along each axis, the contraction's own included.
struct OperandStrides {
  int64_t start;
  Extents parallel;
  Extents reduced;

  OperandStrides(const Program &program, const Kernel &kernel, const Contraction::Operand &operand);
};

/// The sum of position * stride at each row-major position within `extents`.
std::vector<int64_t> offsetsOver(const Extents &extents, const Extents &strides);

/// Where a block of packed data starts, if the last one overlaps its neighbour.
constexpr int64_t blockStart(int64_t position, int64_t size, int64_t extent) {
  return std::max<int64_t>(std::min(position * size, extent - size), 0);
}

class WeightMatrix {
public:
  WeightMatrix(const Program &program, const Kernel &kernel, const std::vector<int> &groupAxes,
               std::optional<int> channelAxis);

  int64_t groups() const { return std::ssize(groupOffsets_); }
  int64_t channels() const { return channels_; }
  int64_t depth() const { return std::ssize(depthOffsets_); }
  bool isFloat() const { return weights_.kind() == ElemKind::Float32; }

  /// One channel's weights in the order of summation: floats as their bits, and integers with their
  /// offset taken off.
  std::vector<int32_t> row(int64_t group, int64_t channel) const;

  /// Kernels multiply raw input codes, and make up for their offset before they start:
  /// sum((x - offset) * w) = sum(x * w) - offset * sum(w). Either part may wrap, as the whole fits.
  int64_t startingSum(std::span<const int32_t> row) const;

private:
  Tensor weights_;
  int32_t weightOffset_;
  int32_t inputOffset_;
  int64_t channels_;
  int64_t channelStride_;
  std::vector<int64_t> groupOffsets_;
  std::vector<int64_t> depthOffsets_;
};

} // namespace qc
