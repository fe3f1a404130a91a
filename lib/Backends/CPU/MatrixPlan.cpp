#include "MatrixPlan.h"

#include "Instructions.h"
#include "qc/Support/Arithmetic.h"

#include <cstdlib>

namespace qc::cpu {
namespace {

/// A quarter to a half of the second-level cache of current processors, which leaves room for the
/// input, the output and the next block.
constexpr int64_t blockBytes = 128 << 10;
/// Each row takes a general register for its address.
constexpr int maxTileRows = 8;
constexpr int maxPanelVectors = 8;

int64_t tune(const char *name, int64_t fallback) {
  const char *v = std::getenv(name);
  return v ? std::atol(v) : fallback;
}

/// The depth, cut into the stretches that are contiguous in the input.
struct Segments {
  int64_t length = 1;
  std::vector<int64_t> starts;

  Segments(Extents extents, const Extents &strides) {
    while (!extents.empty() && (extents.back() == 1 || strides[extents.size() - 1] == length)) {
      length *= extents.back();
      extents.pop_back();
    }
    starts = offsetsOver(extents, strides);
  }
};

/// A uint8 input of 255 against a pair gives 255 times the sum of its like-signed weights, and
/// 255 * 128 is the most that fits 16 bits.
bool isSafePair(int32_t a, int32_t b) {
  return std::max(a, 0) + std::max(b, 0) <= 128 && std::min(a, 0) + std::min(b, 0) >= -128;
}

DotMethod chooseMethod(const Target &target, const WeightMatrix &weights) {
  if (weights.isFloat())
    return DotMethod::Floats;
  bool fitsBytes = true;
  bool hasSafePairs = true;
  for (int64_t group = 0; group < weights.groups(); ++group)
    for (int64_t channel = 0; channel < weights.channels(); ++channel) {
      std::vector<int32_t> row = weights.row(group, channel);
      row.resize(roundUp(std::ssize(row), 2));
      for (size_t k = 0; k < row.size(); k += 2) {
        fitsBytes &= row[k] == static_cast<int8_t>(row[k]);
        fitsBytes &= row[k + 1] == static_cast<int8_t>(row[k + 1]);
        hasSafePairs &= isSafePair(row[k], row[k + 1]);
      }
    }
  if (fitsBytes && hasInstruction(target, Primitive::DotBytes))
    return DotMethod::Bytes;
  if (fitsBytes && hasSafePairs && hasInstruction(target, Primitive::MultiplyBytePairs))
    return DotMethod::BytePairs;
  return DotMethod::Words;
}

struct MethodCosts {
  int spareRegisters;  ///< For the input, constants and intermediate products.
  double cyclesPerSum; ///< With two multipliers.
  double latency;      ///< Before a sum can be added to again.
};

MethodCosts costsOf(DotMethod method, bool hasFusedMultiplyAdd) {
  switch (method) {
  case DotMethod::Floats:
    return {hasFusedMultiplyAdd ? 1 : 2, 0.5, 5};
  case DotMethod::Bytes:
    return {1, 0.5, 5};
  case DotMethod::BytePairs:
    return {4, 1, 1};
  default:
    return {4, 1.2, 2};
  }
}

/// Picks the register tile whose steps, over the whole result with its overlaps, take least time.
void chooseTile(MatrixPlan &plan, const Target &target, const MethodCosts &costs, int64_t rows,
                int64_t columns) {
  double bestCycles = 0;
  int64_t allVectors = ceilDiv(columns, target.lanes());
  for (int tileRows = 1; tileRows <= std::min<int64_t>(rows, maxTileRows); ++tileRows)
    for (int vectors = 1; vectors <= std::min<int64_t>(allVectors, maxPanelVectors); ++vectors) {
      int weightLoads = vectors * plan.weightParts();
      int keptWeights = tileRows == 1 ? 0 : weightLoads;
      if (tileRows * vectors + keptWeights + costs.spareRegisters > target.vectorRegisters())
        continue;
      double loads = 0.5 * (tileRows + weightLoads);
      // Weights come from the second-level cache, and loop control is not free either.
      double overhead = 0.3 + 0.1 * tileRows + 0.15 * weightLoads;
      double step = std::max({tileRows * vectors * costs.cyclesPerSum, loads, costs.latency});
      double cycles = (step + overhead) * ceilDiv(rows, tileRows) * ceilDiv(allVectors, vectors);
      if (bestCycles == 0 || cycles < bestCycles) {
        bestCycles = cycles;
        plan.tileRows = tileRows;
        plan.panelVectors = vectors;
      }
    }
  plan.tileRows = std::min(rows, tune("QC_MR", plan.tileRows));
  plan.panelVectors = std::min(allVectors, tune("QC_NV", plan.panelVectors));
  plan.panelColumns = plan.panelVectors * target.lanes();
  plan.panelCount = ceilDiv(columns, plan.panelColumns);
}

/// The weights of one step for one column, as the lanes of its one or two registers.
std::array<uint32_t, 2> packStep(DotMethod method, const int32_t *weights) {
  auto field = [&](int k, uint32_t mask, int shift) { return (weights[k] & mask) << shift; };
  if (method == DotMethod::Floats)
    return {field(0, UINT32_MAX, 0)};
  // Masking a lane leaves its bytes 0 and 2 as words, and shifting it leaves bytes 1 and 3.
  if (method == DotMethod::Words)
    return {field(0, 0xffff, 0) | field(2, 0xffff, 16), field(1, 0xffff, 0) | field(3, 0xffff, 16)};
  return {field(0, 0xff, 0) | field(1, 0xff, 8) | field(2, 0xff, 16) | field(3, 0xff, 24)};
}

/// `leads` is how many elements before each segment its first step starts.
void packWeights(MatrixPlan &plan, const WeightMatrix &weights, int64_t segmentLength,
                 const std::vector<int64_t> &leads) {
  int64_t stepLength = plan.method == DotMethod::Floats ? 1 : MatrixPlan::stepBytes;
  int64_t steps = plan.stepsPerSegment * std::ssize(leads);
  int64_t panelWords = (1 + steps * plan.weightParts()) * plan.panelColumns;
  plan.panelBytes = panelWords * sizeOf(ElemKind::UInt32);
  plan.packed = Tensor(Type(ElemKind::UInt32, {weights.groups() * plan.panelCount * panelWords}));
  uint32_t *panel = plan.packed.mutableValues<uint32_t>().data();
  std::vector<int32_t> spread(steps * stepLength);
  for (int64_t group = 0; group < weights.groups(); ++group)
    for (int64_t position = 0; position < plan.panelCount; ++position, panel += panelWords)
      for (int64_t lane = 0; lane < std::min(plan.panelColumns, weights.channels()); ++lane) {
        std::vector<int32_t> row =
            weights.row(group, blockStart(position, plan.panelColumns, weights.channels()) + lane);
        for (int64_t segment = 0; segment < std::ssize(leads); ++segment)
          std::copy_n(&row[segment * segmentLength], segmentLength,
                      &spread[segment * plan.stepsPerSegment * stepLength + leads[segment]]);
        uint32_t *out = panel + lane;
        *out = weights.startingSum(row);
        for (int64_t step = 0; step < steps; ++step) {
          std::array<uint32_t, 2> parts = packStep(plan.method, &spread[step * stepLength]);
          for (int part = 0; part < plan.weightParts(); ++part)
            *(out += plan.panelColumns) = parts[part];
        }
      }
}

} // namespace

MatrixPlan planMatrixProduct(const Target &target, const Program &program, const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  ContractionAxes axes(kernel);
  WeightMatrix weights(program, kernel, axes.groups, axes.column);
  Segments segments(contraction.extents,
                    OperandStrides(program, kernel, contraction.input).reduced);
  MatrixPlan plan{.method = chooseMethod(target, weights)};

  // Pairs are proven over the whole depth, so a segment that starts inside one starts a byte early,
  // against a zero weight.
  int64_t elementBytes = sizeOf(program.buffer(contraction.input.buffer).kind);
  std::vector<int64_t> leads;
  for (int64_t start : segments.starts) {
    leads.push_back(plan.method == DotMethod::BytePairs ? leads.size() * segments.length % 2 : 0);
    plan.segmentStarts.push_back((start - leads.back()) * elementBytes);
  }
  plan.stepsPerSegment = ceilDiv(segments.length * elementBytes, MatrixPlan::stepBytes);

  int64_t rows = product(kernel.extents) / weights.groups() / weights.channels();
  chooseTile(plan, target,
             costsOf(plan.method, program.allowsFusedMultiplyAdd && target.has("fma")), rows,
             weights.channels());
  packWeights(plan, weights, segments.length, leads);
  int64_t fitting = std::max<int64_t>(tune("QC_BLOCK", blockBytes) / plan.panelBytes, 1);
  plan.panelsPerBlock = ceilDiv(plan.panelCount, ceilDiv(plan.panelCount, fitting));
  return plan;
}

} // namespace qc::cpu
