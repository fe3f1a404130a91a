#include "qc/Kernel/WeightMatrix.h"

#include "qc/Kernel/Evaluate.h"

#include <bit>
#include <numeric>

namespace qc {

OperandStrides::OperandStrides(const Program &program, const Kernel &kernel,
                               const Contraction::Operand &operand) {
  LinearIndex offset = program.buffer(operand.buffer).layout.offsetOf(operand.index);
  start = offset.constant;
  for (int axis = 0; axis < kernel.rank() + std::ssize(kernel.reducedExtents()); ++axis)
    (axis < kernel.rank() ? parallel : reduced).push_back(*offset.strideAlong(axis));
}

std::vector<int64_t> offsetsOver(const Extents &extents, const Extents &strides) {
  std::vector<int64_t> offsets;
  Extents position(extents.size());
  do
    offsets.push_back(
        std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0}));
  while (nextIndex(position, extents));
  return offsets;
}

WeightMatrix::WeightMatrix(const Program &program, const Kernel &kernel,
                           const std::vector<int> &groupAxes, std::optional<int> channelAxis) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  OperandStrides strides(program, kernel, contraction.weights);
  weights_ = *program.buffer(contraction.weights.buffer).contents;
  weightOffset_ = contraction.weights.offset;
  inputOffset_ = contraction.input.offset;
  channels_ = channelAxis ? kernel.extents[*channelAxis].value() : 1;
  channelStride_ = channelAxis ? strides.parallel[*channelAxis] : 0;
  depthOffsets_ = offsetsOver(extentsOf(contraction.extents), strides.reduced);
  Extents groupExtents;
  Extents groupStrides;
  for (int axis : groupAxes) {
    groupExtents.push_back(kernel.extents[axis].value());
    groupStrides.push_back(strides.parallel[axis]);
  }
  groupOffsets_ = offsetsOver(groupExtents, groupStrides);
  for (int64_t &offset : groupOffsets_)
    offset += strides.start;
}

std::vector<int32_t> WeightMatrix::row(int64_t group, int64_t channel) const {
  std::vector<int32_t> values(depthOffsets_.size());
  visitExprKind(weights_.kind(), [&]<typename T>(T) {
    const T *first = weights_.values<T>().data() + groupOffsets_[group] + channel * channelStride_;
    std::ranges::transform(depthOffsets_, values.begin(), [&](int64_t offset) {
      if constexpr (std::is_same_v<T, float>)
        return std::bit_cast<int32_t>(first[offset]);
      else
        return static_cast<int32_t>(first[offset]) - weightOffset_;
    });
  });
  return values;
}

int64_t WeightMatrix::startingSum(std::span<const int32_t> row) const {
  if (inputOffset_ == 0)
    return 0;
  return -inputOffset_ * std::accumulate(row.begin(), row.end(), int64_t{0});
}

} // namespace qc
