#include "PackedWeights.h"

#include "Instructions.h"
#include "WeightMatrix.h"
#include "qc/Support/Arithmetic.h"

#include <bit>

namespace qc::cpu {
namespace {

/// The depth, cut into the stretches that are contiguous in the input.
struct Segments {
  int64_t length = 1;
  std::vector<int64_t> starts;

  Segments(const Contraction &contraction, const Extents &strides) {
    Extents extents = extentsOf(contraction.extents);
    if (contraction.blocks) {
      length = contraction.blocks->size;
      starts = offsetsOver({ceilDiv(extents[0], length)}, {length});
      return;
    }
    while (!extents.empty() && (extents.back() == 1 || strides[extents.size() - 1] == length)) {
      length *= extents.back();
      extents.pop_back();
    }
    starts = offsetsOver(extents, strides);
  }
};

/// What the values of integer weights allow.
struct WeightFacts {
  int32_t lowest = 0;
  int32_t highest = 0;
  /// A uint8 input of 255 against a pair gives 255 times the sum of its like-signed weights, and
  /// 255 * 128 is the most that fits 16 bits.
  bool hasSafePairs = true;

  explicit WeightFacts(const WeightMatrix &weights) {
    for (int64_t group = 0; group < weights.groups() && !weights.isFloat(); ++group)
      for (int64_t channel = 0; channel < weights.channels(); ++channel) {
        std::vector<int32_t> row = weights.row(group, channel);
        row.resize(roundUp(std::ssize(row), 2));
        for (size_t k = 0; k < row.size(); k += 2) {
          lowest = std::min({lowest, row[k], row[k + 1]});
          highest = std::max({highest, row[k], row[k + 1]});
          hasSafePairs &= std::abs(row[k] + row[k + 1]) <= 128;
        }
      }
  }

  bool fitBits(int bits) const { return lowest >= -(1 << (bits - 1)) && highest < 1 << (bits - 1); }
};

DotMethod chooseMethod(const Target &target, const WeightFacts &facts) {
  if (facts.fitBits(8) && hasInstruction(target, Primitive::DotBytes))
    return DotMethod::Bytes;
  if (facts.fitBits(8) && facts.hasSafePairs &&
      hasInstruction(target, Primitive::MultiplyBytePairs))
    return DotMethod::BytePairs;
  return DotMethod::WidenedBytes;
}

/// Writes one column's lane of each row in turn.
class ColumnWriter {
public:
  ColumnWriter(const PackedWeights &packed, uint32_t *first) : packed_(packed), next_(first) {}

  void put(uint32_t lane) {
    *next_ = lane;
    next_ += packed_.tiling.panelColumns;
  }

  void putSteps(std::span<const int32_t> weights) {
    size_t length = packed_.method == DotMethod::Floats ? 1 : packed_.hasNibbles ? 8 : 4;
    for (const int32_t *w = weights.data(); w != weights.data() + weights.size(); w += length) {
      if (packed_.method == DotMethod::Floats) {
        put(w[0]);
      } else if (packed_.method == DotMethod::WidenedBytes) {
        // Masking a lane leaves its bytes 0 and 2 as words, and shifting it leaves bytes 1 and 3.
        put(words(w[0], w[2]));
        put(words(w[1], w[3]));
      } else {
        uint32_t lane = 0;
        for (int k = 0; k < 4; ++k)
          lane |= uint32_t{static_cast<uint8_t>(packed_.hasNibbles ? w[k] + 8 + (w[k + 4] + 8) * 16
                                                                   : w[k])}
                  << 8 * k;
        put(lane);
      }
    }
  }

private:
  static uint32_t words(uint16_t low, uint16_t high) { return low | uint32_t{high} << 16; }

  const PackedWeights &packed_;
  uint32_t *next_;
};

/// `leads` is how many elements before each segment its first step starts.
void fillPanels(PackedWeights &packed, const Contraction &contraction, const WeightMatrix &weights,
                int64_t segmentLength, const std::vector<int64_t> &leads) {
  int64_t columns = packed.tiling.panelColumns;
  int64_t panels = ceilDiv(weights.channels(), columns);
  int64_t panelWords = packed.panelBytes / stepBytes;
  packed.data = Tensor(Type(ElemKind::UInt32, {weights.groups() * panels * panelWords}));
  uint32_t *panel = packed.data.mutableValues<uint32_t>().data();
  std::vector<int32_t> steps(packed.stepsPerSegment * (weights.isFloat() ? 1 : stepBytes));
  for (int64_t position = 0; position < weights.groups() * panels; ++position, panel += panelWords)
    for (int64_t lane = 0; lane < std::min(columns, weights.channels()); ++lane) {
      int64_t channel = blockStart(position % panels, columns, weights.channels()) + lane;
      std::vector<int32_t> row = weights.row(position / panels, channel);
      row.resize(segmentLength * leads.size());
      ColumnWriter writer(packed, panel + lane);
      for (size_t segment = 0; segment < leads.size(); ++segment) {
        std::ranges::fill(steps, 0);
        std::copy_n(&row[segment * segmentLength], segmentLength, &steps[leads[segment]]);
        if (segment == 0 || packed.hasBlocks)
          writer.put(weights.startingSum(packed.hasBlocks ? steps : row));
        writer.putSteps(steps);
        if (packed.hasBlocks)
          writer.put(std::bit_cast<uint32_t>(
              contraction.blocks->scales.values<float>()[channel * leads.size() + segment]));
      }
    }
}

} // namespace

PackedWeights packWeights(const Target &target, const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  ContractionAxes axes(kernel);
  WeightMatrix weights(program, kernel, axes.groups, axes.column);
  WeightFacts facts(weights);
  Segments segments(contraction, OperandStrides(program, kernel, contraction.input).reduced);
  PackedWeights packed{.method =
                           weights.isFloat() ? DotMethod::Floats : chooseMethod(target, facts),
                       .hasBlocks = contraction.blocks.has_value()};
  packed.hasNibbles =
      !weights.isFloat() && packed.method != DotMethod::WidenedBytes && facts.fitBits(4);

  // Pairs are proven over the whole depth, so a segment that starts inside one starts a byte early,
  // against a zero weight.
  int64_t elementBytes = sizeOf(program.buffer(contraction.input.buffer).kind);
  std::vector<int64_t> leads;
  for (int64_t start : segments.starts) {
    leads.push_back(packed.method == DotMethod::BytePairs ? leads.size() * segments.length % 2 : 0);
    packed.segmentStarts.push_back((start - leads.back()) * elementBytes);
  }
  packed.stepsPerSegment =
      roundUp(ceilDiv(segments.length * elementBytes, stepBytes), packed.hasNibbles ? 2 : 1);

  int64_t stepRows = packed.rowsFor(packed.stepsPerSegment);
  int64_t rows =
      packed.hasBlocks ? (stepRows + 2) * std::ssize(leads) : 1 + stepRows * std::ssize(leads);
  Dim inputRows = 1;
  for (int axis : axes.rows)
    inputRows = inputRows * kernel.extents[axis];
  bool multipliesApart =
      weights.isFloat() && !(program.allowsFusedMultiplyAdd && target.has("fma"));
  packed.tiling =
      chooseTiling(target, {packed.method, inputRows, weights.channels(), rows * stepBytes,
                            packed.hasNibbles ? 2
                            : multipliesApart ? 1
                                              : 0});
  packed.panelBytes = rows * packed.rowBytes();
  fillPanels(packed, contraction, weights, segments.length, leads);
  return packed;
}

} // namespace qc::cpu
