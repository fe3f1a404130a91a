#include "PackedWeights.h"

#include "SafeRuns.h"

#include <bit>
#include <cstring>

namespace qc::cpu {
namespace {

/// Cuts the depth into the stretches that are contiguous in the input, and gives their starts.
std::pair<Depth, std::vector<int64_t>> segmentsOf(const Contraction &contraction,
                                                  const Extents &strides) {
  Extents extents = extentsOf(contraction.extents);
  if (contraction.blocks) {
    int64_t size = contraction.blocks->size;
    int64_t count = ceilDiv(extents[0], size);
    return {{count, size, size}, offsetsOver({count}, {size})};
  }
  int64_t channels = extents.back();
  int64_t length = 1;
  while (!extents.empty() && (extents.back() == 1 || strides[extents.size() - 1] == length)) {
    length *= extents.back();
    extents.pop_back();
  }
  return {{product(extents), length, std::min(channels, length)}, offsetsOver(extents, strides)};
}

int signedBitsOf(const Range &codes, int32_t offset) {
  auto reach =
      static_cast<uint64_t>(std::max({codes.highest - offset, offset - codes.lowest - 1, 0.}));
  return std::bit_width(reach) + 1;
}

/// Stores each value in the low bytes of a `T`.
template <typename T, typename From>
std::byte *put(std::byte *to, const From &values) {
  for (auto value : values) {
    auto narrow = static_cast<T>(value);
    std::memcpy(to, &narrow, sizeof(T));
    to += sizeof(T);
  }
  return to;
}

std::byte *putPlainSteps(std::byte *to, DotMethod method, std::span<const int32_t> steps,
                         size_t stepSize) {
  if (method == DotMethod::Floats)
    return put<int32_t>(to, steps);
  if (method == DotMethod::Words)
    return put<int16_t>(to, steps);
  if (method != DotMethod::WidenedBytes)
    return put<int8_t>(to, steps);
  // Masking a lane leaves its bytes 0 and 2 as words, and shifting it leaves bytes 1 and 3.
  for (size_t first = 0; first < steps.size(); first += stepSize)
    for (size_t part : {0, 1})
      for (size_t i = first + part; i < first + stepSize; i += 2)
        to = put<int16_t>(to, steps.subspan(i, 1));
  return to;
}

std::byte *putSteps(std::byte *to, const PanelFormat &format, std::span<const int32_t> steps) {
  size_t stepSize = steps.size() / format.stepsPerSegment;
  if (format.storage == WeightStorage::Plain)
    return putPlainSteps(to, format.method, steps, stepSize);
  if (format.storage == WeightStorage::Bytes)
    return put<int8_t>(to, steps);
  for (size_t first = 0; first < steps.size(); first += 2 * stepSize)
    for (size_t i = first; i < first + stepSize; ++i)
      *to++ = static_cast<std::byte>(steps[i] + 8 + (steps[i + stepSize] + 8) * 16);
  return to;
}

} // namespace

/// One panel's weights, in the order of segment, step, column and place in the step.
class WeightPacker::Panel {
public:
  Panel(const WeightPacker &packer, const ProductPlan &plan, int64_t group, int64_t firstColumn)
      : packer_(packer), format_(plan.format), firstColumn_(firstColumn),
        used_(std::min(plan.panelColumns, packer.problem_.columns - firstColumn)),
        columns_(roundUp(used_, packer.target_.lanes())),
        length_(packer.problem_.depth.segments * packer.problem_.depth.length / format_.segments),
        segmentSize_(format_.stepsPerSegment * columns_ * format_.weightsPerStep()),
        weights_(format_.segments * segmentSize_),
        starts_((format_.hasBlocks ? format_.segments : 1) * columns_) {
    for (int64_t column = 0; column < used_; ++column)
      addColumn(column, packer.weights_.row(group, firstColumn + column));
    if (format_.runLength == 0 &&
        (format_.method != DotMethod::Words || packer.problem_.weightBits <= 16))
      return;
    SafeRuns runs(format_, columns_, packer.largestInput_);
    for (int64_t segment = 0; segment < format_.segments; ++segment)
      for (SafeRuns::Correction &correction : runs.extractCorrections(
               std::span(weights_).subspan(segment * segmentSize_, segmentSize_)))
        corrections_.emplace_back(segmentStart(segment) + correction.step * stepBytes,
                                  std::move(correction.weights));
  }

  int64_t correctionCount() const { return std::ssize(corrections_); }

  /// In bytes from a row's address.
  int64_t segmentStart(int64_t segment) const {
    int64_t whole = packer_.problem_.depth.length;
    int64_t position = segment * length_;
    return (packer_.inputOffsets_[position / whole] + position % whole - leadOf(segment)) *
           sizeOf(packer_.problem_.input);
  }

  /// Returns the end of the panel.
  std::byte *write(std::byte *start, std::vector<std::byte> &tables) const {
    CorrectionList list{std::ssize(tables), correctionCount()};
    std::memcpy(start, &list, sizeof(list));
    for (const auto &[offset, weights] : corrections_) {
      size_t size = tables.size();
      tables.resize(size + columns_ * format_.plainStepBytes() + sizeof(offset));
      put<int64_t>(putPlainSteps(&tables[size], format_.method, weights, weights.size()),
                   std::array{offset});
    }
    std::byte *to = start + columns_ * stepBytes;
    for (int64_t segment = 0; segment < format_.segments; ++segment) {
      if (segment == 0 || format_.hasBlocks) {
        auto starts = std::span(starts_).subspan(segment * columns_, columns_);
        to = format_.hasWideSums() ? put<double>(to, starts) : put<int32_t>(to, starts);
      }
      to = putSteps(to, format_, std::span(weights_).subspan(segment * segmentSize_, segmentSize_));
      if (format_.hasBlocks)
        to = put<float>(to, scalesOf(segment));
    }
    return start + columns_ * format_.columnBytes();
  }

private:
  /// The quantizer pairs weights over the whole depth, so a segment that starts inside a pair
  /// starts a byte early, against a zero weight.
  int64_t leadOf(int64_t segment) const {
    return format_.method == DotMethod::BytePairs ? segment * length_ % 2 : 0;
  }

  void addColumn(int64_t column, std::vector<int32_t> row) {
    row.resize(format_.segments * length_);
    int shift = std::countr_zero<uint64_t>(format_.weightsPerStep());
    int64_t stepSize = columns_ << shift;
    int64_t within = format_.weightsPerStep() - 1;
    for (int64_t segment = 0; segment < format_.segments; ++segment) {
      auto terms = std::span(row).subspan(segment * length_, length_);
      starts_[(format_.hasBlocks ? segment : 0) * columns_ + column] +=
          packer_.weights_.startingSum(terms);
      int32_t *to = &weights_[segment * segmentSize_ + (column << shift)];
      int64_t k = leadOf(segment);
      for (int32_t weight : terms) {
        to[(k >> shift) * stepSize + (k & within)] = weight;
        ++k;
      }
    }
  }

  std::vector<float> scalesOf(int64_t block) const {
    std::vector<float> scales(columns_);
    auto all = packer_.contraction_.blocks->scales.values<float>();
    for (int64_t column = 0; column < used_; ++column)
      scales[column] = all[(firstColumn_ + column) * format_.segments + block];
    return scales;
  }

  const WeightPacker &packer_;
  const PanelFormat &format_;
  int64_t firstColumn_;
  int64_t used_;
  int64_t columns_;
  int64_t length_; ///< Of a segment.
  int64_t segmentSize_;
  std::vector<int32_t> weights_;
  std::vector<int64_t> starts_;
  std::vector<std::pair<int64_t, std::vector<int32_t>>> corrections_;
};

WeightPacker::WeightPacker(const Target &target, const Program &program, const Kernel &kernel)
    : target_(target), contraction_(std::get<Contraction>(kernel.form)),
      weights_(program, kernel, ContractionAxes(kernel).groups, ContractionAxes(kernel).column) {
  const Buffer &input = program.buffer(contraction_.input.buffer);
  Shape rows(kernel.rank(), 1);
  for (int axis : ContractionAxes(kernel).rows)
    rows[axis] = kernel.extents[axis];
  // Where only the batch varies, the tiles still have to suit a large one.
  constexpr int64_t someRows = 24;
  problem_ = {.rows = std::max(product(typicalExtents(rows)),
                               std::min(product(capacityOf(rows)), someRows)),
              .groups = weights_.groups(),
              .columns = weights_.channels(),
              .input = input.kind,
              .weightBits = weights_.isFloat()
                                ? 32
                                : signedBitsOf(program.buffer(contraction_.weights.buffer).range,
                                               contraction_.weights.offset),
              .isSumPastInt32 = contraction_.sumKind == ElemKind::Int64,
              .hasBlocks = contraction_.blocks.has_value(),
              .fusesFloats = program.allowsFusedMultiplyAdd && target.has("fma")};
  std::tie(problem_.depth, inputOffsets_) =
      segmentsOf(contraction_, OperandStrides(program, kernel, contraction_.input).reduced);
  // The border holds the offset.
  largestInput_ = weights_.isFloat()
                      ? 0
                      : std::max<int64_t>(std::max(-input.range.lowest, input.range.highest),
                                          std::abs(contraction_.input.offset));
  choosePlan();
}

void WeightPacker::choosePlan() {
  constexpr double hopeless = 0.5;
  std::vector<PanelFormat> formats = formatsFor(target_, problem_);
  for (const PanelFormat &format : formats) {
    ProductPlan plan = planProduct(target_, problem_, format);
    double corrections = format.runLength > 0 ? correctionsPerStep(plan) : 0;
    // A block's sum is scaled as soon as it is complete, so nothing can be added to it later.
    if (corrections > 0 && format.hasBlocks)
      break;
    if (cycles_ == 0 || plan.cycles(corrections) < cycles_) {
      cycles_ = plan.cycles(corrections);
      plan_ = plan;
    }
    if (corrections > hopeless)
      break;
  }
}

/// A sample is enough where corrections make up for what it misses.
double WeightPacker::correctionsPerStep(const ProductPlan &plan) const {
  constexpr int64_t sampledPanels = 3;
  // No byte pair run is unsafe with weights this small.
  if (plan.format.method == DotMethod::BytePairs &&
      plan.format.runLength << problem_.weightBits <= 128)
    return 0;
  int64_t perGroup = ceilDiv(problem_.columns, plan.panelColumns);
  int64_t panels = problem_.groups * perGroup;
  int64_t samples = plan.format.hasBlocks ? panels : std::min(panels, sampledPanels);
  int64_t count = 0;
  for (int64_t sample = 0; sample < samples && !(count > 0 && plan.format.hasBlocks); ++sample) {
    int64_t panel = (2 * sample + 1) * panels / (2 * samples);
    count += Panel(*this, plan, panel / perGroup, panel % perGroup * plan.panelColumns)
                 .correctionCount();
  }
  return static_cast<double>(count) / (samples * plan.format.steps());
}

PackedWeights WeightPacker::pack() const {
  const PanelFormat &format = plan_.format;
  int64_t groupBytes = roundUp(problem_.columns, target_.lanes()) * format.columnBytes();
  PackedWeights packed{plan_, Tensor(Type(ElemKind::UInt32, {problem_.groups * groupBytes / 4})),
                       groupBytes};
  std::byte *to = packed.panels.mutableBytes().data();
  std::vector<std::byte> tables(format.segments * sizeof(int64_t));
  for (int64_t group = 0; group < problem_.groups; ++group)
    for (int64_t column = 0; column < problem_.columns; column += plan_.panelColumns) {
      Panel panel(*this, plan_, group, column);
      to = panel.write(to, tables);
      packed.plan.format.hasCorrections |= panel.correctionCount() > 0;
      for (int64_t segment = 0; group + column == 0 && segment < format.segments; ++segment)
        put<int64_t>(&tables[segment * sizeof(int64_t)], std::array{panel.segmentStart(segment)});
    }
  packed.tables = Tensor(Type(ElemKind::UInt8, {std::ssize(tables)}));
  std::ranges::copy(tables, packed.tables.mutableBytes().begin());
  return packed;
}

} // namespace qc::cpu
