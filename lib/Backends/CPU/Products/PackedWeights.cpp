#include "PackedWeights.h"

#include "SafeRuns.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace qc::cpu {
namespace {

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

std::byte *putSteps(std::byte *to, const PanelFormat &format, std::span<const int32_t> steps,
                    std::span<const int32_t> multipliers) {
  size_t stepSize = steps.size() / format.stepsPerSegment;
  if (format.hasMultipliers) {
    for (size_t run = 0, size = format.runLength * stepSize; run * size < steps.size(); ++run) {
      to = put<int8_t>(to, steps.subspan(run * size, std::min(size, steps.size() - run * size)));
      to = put<int16_t>(to, multipliers.subspan(run * stepSize / 2, stepSize / 2));
    }
    return to;
  }
  if (format.storage == WeightStorage::Plain)
    return putPlainSteps(to, format.method, steps, stepSize);
  if (format.storage == WeightStorage::Bytes)
    return put<int8_t>(to, steps);
  for (size_t first = 0; first < steps.size(); first += 2 * stepSize)
    for (size_t i = first; i < first + stepSize; ++i)
      *to++ = static_cast<std::byte>(steps[i] + 8 + (steps[i + stepSize] + 8) * 16);
  return to;
}

/// One panel's weights, in the order of segment, step, column and place in the step.
class Panel {
public:
  Panel(const Target &target, const ProductView &view, const ProductPlan &plan, int64_t group,
        int64_t firstColumn)
      : view_(view), format_(plan.format), firstColumn_(firstColumn),
        used_(std::min(plan.panelColumns, view.problem.columns - firstColumn)),
        columns_(roundUp(used_, target.lanes())),
        length_(view.problem.depth.segments * view.problem.depth.length / format_.segments),
        segmentSize_(format_.stepsPerSegment * columns_ * format_.weightsPerStep()),
        weights_(format_.segments * segmentSize_),
        starts_((format_.hasBlocks ? format_.segments : 1) * columns_),
        multipliers_(format_.segments) {
    for (int64_t column = 0; column < used_; ++column) {
      addColumn(column, view.weightsOf(group, firstColumn + column));
      starts_[column] += view.biasOf(group, firstColumn + column);
    }
    if (format_.runLength == 0 &&
        (format_.method != DotMethod::Words || view.problem.weightBits <= 16))
      return;
    SafeRuns runs(format_, columns_, view.largestInput);
    for (int64_t segment = 0; segment < format_.segments; ++segment) {
      auto [multipliers, corrections] =
          runs.makeSafe(std::span(weights_).subspan(segment * segmentSize_, segmentSize_));
      usesMultipliers_ |= std::ranges::count(multipliers, 1) < std::ssize(multipliers);
      multipliers_[segment] = std::move(multipliers);
      for (SafeRuns::Correction &correction : corrections)
        corrections_.emplace_back(segmentStart(segment) + correction.step * stepBytes,
                                  std::move(correction.weights));
    }
  }

  bool usesMultipliers() const { return usesMultipliers_; }
  int64_t correctionCount() const { return std::ssize(corrections_); }

  /// In bytes from a row's address.
  int64_t segmentStart(int64_t segment) const {
    int64_t whole = view_.problem.depth.length;
    int64_t position = segment * length_;
    return (view_.segmentOffsets[position / whole] + position % whole - leadOf(segment)) *
           sizeOf(view_.problem.input);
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
      to = putSteps(to, format_, std::span(weights_).subspan(segment * segmentSize_, segmentSize_),
                    multipliers_[segment]);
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
          view_.startingSum(terms) +
          (format_.flipsInput ? 128 * std::reduce(terms.begin(), terms.end(), int64_t{0}) : 0);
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
    auto all = view_.blocks->scales.values<float>();
    for (int64_t column = 0; column < used_; ++column)
      scales[column] = all[(firstColumn_ + column) * format_.segments + block];
    return scales;
  }

  const ProductView &view_;
  const PanelFormat &format_;
  int64_t firstColumn_;
  int64_t used_;
  int64_t columns_;
  int64_t length_; ///< Of a segment.
  int64_t segmentSize_;
  std::vector<int32_t> weights_;
  std::vector<int64_t> starts_;
  std::vector<std::vector<int32_t>> multipliers_; ///< Of each segment.
  bool usesMultipliers_ = false;
  std::vector<std::pair<int64_t, std::vector<int32_t>>> corrections_;
};

/// What the weights need to be safe for a format's runs.
struct Needs {
  double correctionsPerStep = 0;
  bool multipliers = false;
};

/// A sample is enough where corrections make up for what it misses.
Needs needsOf(const Target &target, const ProductView &view, const ProductPlan &plan) {
  const ProductProblem &problem = view.problem;
  constexpr int64_t sampledPanels = 3;
  // No byte pair run is unsafe with weights this small.
  if (plan.format.runLength == 0 || (plan.format.method == DotMethod::BytePairs &&
                                     plan.format.runLength << problem.weightBits <= 128))
    return {};
  int64_t perGroup = ceilDiv(problem.columns, plan.panelColumns);
  int64_t panels = problem.groups * perGroup;
  int64_t samples = plan.format.hasBlocks ? panels : std::min(panels, sampledPanels);
  int64_t count = 0;
  bool usesMultipliers = false;
  for (int64_t sample = 0; sample < samples && !(count > 0 && plan.format.hasBlocks); ++sample) {
    int64_t at = (2 * sample + 1) * panels / (2 * samples);
    Panel panel(target, view, plan, at / perGroup, at % perGroup * plan.panelColumns);
    count += panel.correctionCount();
    usesMultipliers |= panel.usesMultipliers();
  }
  return {static_cast<double>(count) / (samples * plan.format.steps()), usesMultipliers};
}

} // namespace

ProductPlan choosePlan(const Target &target, const ProductView &view) {
  constexpr double hopeless = 0.5;
  std::optional<ProductPlan> best;
  for (PanelFormat format : formatsFor(target, view.problem)) {
    Needs needs = needsOf(target, view, planProduct(target, view.problem, format));
    format.hasMultipliers = needs.multipliers;
    ProductPlan plan = planProduct(target, view.problem, format);
    plan.correctionsPerStep = needs.correctionsPerStep;
    // A block's sum is scaled as soon as it is complete, so nothing can be added to it later.
    if (plan.correctionsPerStep > 0 && format.hasBlocks)
      break;
    if (!best || plan.cycles() < best->cycles())
      best = plan;
    if (plan.correctionsPerStep > hopeless)
      break;
  }
  return *best;
}

PackedWeights packWeights(const Target &target, const ProductView &view, ProductPlan plan) {
  if (plan.format.isStriped)
    plan.panelColumns = stripColumns;
  const ProductProblem &problem = view.problem;
  const PanelFormat &format = plan.format;
  int64_t groupBytes = roundUp(problem.columns, target.lanes()) * format.columnBytes();
  PackedWeights packed{format, Tensor(Type(ElemKind::UInt32, {problem.groups * groupBytes / 4})),
                       groupBytes};
  std::byte *to = packed.panels.mutableBytes().data();
  std::vector<std::byte> tables(format.segments * sizeof(int64_t));
  for (int64_t group = 0; group < problem.groups; ++group)
    for (int64_t column = 0; column < problem.columns; column += plan.panelColumns) {
      Panel panel(target, view, plan, group, column);
      to = panel.write(to, tables);
      packed.format.hasCorrections |= panel.correctionCount() > 0;
      for (int64_t segment = 0; group + column == 0 && segment < format.segments; ++segment)
        put<int64_t>(&tables[segment * sizeof(int64_t)], std::array{panel.segmentStart(segment)});
    }
  packed.tables = Tensor(Type(ElemKind::UInt8, {std::ssize(tables)}));
  std::ranges::copy(tables, packed.tables.mutableBytes().begin());
  return packed;
}

} // namespace qc::cpu
