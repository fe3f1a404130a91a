#include "ProductPlan.h"

#include "Instructions.h"

#include <numeric>

namespace qc::cpu {
namespace {

using enum DotMethod;

/// A quarter to a half of the second-level cache of current processors, which leaves room for the
/// input, the output and the next block.
constexpr int64_t blockBytes = 128 << 10;
/// A tile's sums for a whole block wait in the first-level cache for their epilogue.
constexpr int64_t maxBlockColumns = 256;
/// Each row takes a general register for its address.
constexpr int maxTileRows = 8;
constexpr int maxPanelVectors = 8;
/// Longer runs would save under 2%.
constexpr int64_t longestByteRun = 16;
constexpr int64_t longestWordRun = 256;
/// What one core gets from memory.
constexpr double fetchedBytesPerCycle = 5;

/// For one register of sums in one step, on a processor with two multipliers.
struct StepCosts {
  double cycles;
  double latency;   ///< Before the sum can be added to again.
  double widening;  ///< At the end of a run.
  double perInput;  ///< To prepare one row's operand,
  double perWeight; ///< and one register of weights.
};

/// From the rates that Arm publishes for cores with two vector units. One of them multiplies words,
/// four at a time, and the pairs of weights have to be parted for it.
StepCosts laneCostsOf(const PanelFormat &format) {
  StepCosts costs = format.pairsRows          ? StepCosts{0.25, 0.5, 0, 0.15, 0.6}
                    : format.method == Bytes  ? StepCosts{0.5, 1, 0, 0.15, 0.1}
                    : format.method == Floats ? StepCosts{format.isFused ? 0.5 : 1, 2, 0, 0.05, 0.1}
                                              : StepCosts{2, 2, 0, 0.15, 0.5};
  if (format.hasWideSums())
    costs.widening = 4;
  if (format.storage != WeightStorage::Plain)
    costs.perWeight += format.storage == WeightStorage::Nibbles ? 1 : 0.25;
  return costs;
}

StepCosts costsOf(const PanelFormat &format) {
  if (format.takesLanes)
    return laneCostsOf(format);
  // Additions take some of the multipliers' turns, and loads some of both.
  StepCosts costs = format.isFused
                        ? StepCosts{0.5, 4.5, 0, 0.05, 0.1}
                        : StepCosts{0.48, format.method == Floats ? 3. : 1., 0, 0.25, 0.3};
  // With two multiplications for each addition, the multipliers alone set the pace.
  if (format.method == BytePairs && format.runLength == 1)
    costs = {1, 1, 0, 0.03, 0.05};
  if (format.keepsSumsInMemory())
    costs.widening = format.hasWideSums() ? 2.5 : 0.52;
  if (format.method == WidenedBytes)
    costs.perInput += 0.55;
  if (format.storage != WeightStorage::Plain)
    costs.perWeight += format.method == Words ? 0.1 : 0.7;
  return costs;
}

/// A step holds the operands of a tile's shorter side, and those of the other pass one at a time.
int registersFor(const PanelFormat &format, int rows, int vectors) {
  int held = std::min(rows, vectors);
  int constants = (format.storage == WeightStorage::Nibbles ? 2 : 0) +
                  (format.method == BytePairs && format.runLength == 1);
  // By lanes it is always the rows that are held, and weights are rearranged in a few more.
  if (format.takesLanes)
    return rows * vectors + (format.pairsRows ? (rows + 1) / 2 + 3 : rows + 2) + constants;
  return rows * vectors + held + 1 + (format.isFused ? 0 : std::min(held - 1, 2)) + constants;
}

double tileCycles(const StepCosts &costs, const PanelFormat &format, int64_t rows,
                  int64_t vectors) {
  if (rows == 0 || vectors == 0)
    return 0;
  // A row that has no partner takes as long as two that do.
  double sums = static_cast<double>(roundUp(rows, format.pairsRows ? 2 : 1) * vectors);
  double step = std::max({sums * costs.cycles + rows * costs.perInput + vectors * costs.perWeight,
                          0.5 * static_cast<double>(rows + vectors), costs.latency}) +
                0.2;
  int64_t runs = format.runsPerSegment();
  double segment = step * format.stepsPerSegment * weightParts(format.method) +
                   sums * (runs * costs.widening + (format.hasBlocks ? 1.2 : 0)) + runs / 4. + 1;
  // An epilogue on float64 takes that much longer.
  return segment * format.segments + sums * (format.hasWideSums() ? 4 : 0.5) + 4;
}

int64_t chooseBlockColumns(const ProductProblem &problem, const ProductPlan &plan, int lanes) {
  int64_t unit = std::lcm<int64_t>(plan.panelColumns, epilogueVectors * lanes);
  int64_t fitting = std::min(blockBytes / plan.format.columnBytes(), maxBlockColumns);
  int64_t columns = problem.columns * (plan.spansGroups ? problem.groups : 1);
  int64_t blocks = ceilDiv(columns, std::max<int64_t>(fitting / unit, 1) * unit);
  return std::min(roundUp(ceilDiv(columns, blocks), unit), columns);
}

PanelFormat formatOf(const Target &target, const ProductProblem &problem, DotMethod method,
                     int64_t runLength, const Depth &depth) {
  PanelFormat format{
      .method = method,
      .isFused = method == Floats
                     ? problem.fusesFloats
                     : method == Bytes ||
                           (method != BytePairs && hasInstruction(target, Primitive::DotWords)),
      .runLength = runLength,
      .segments = depth.segments,
      .hasBlocks = problem.hasBlocks};
  format.stepsPerSegment = ceilDiv(depth.length, format.weightsPerStep());
  format.takesLanes = target.hasNeon();
  format.flipsInput = method == Bytes && hasInstruction(target, Primitive::DotSignedBytes) &&
                      !hasInstruction(target, Primitive::DotBytes);
  format.isStriped = target.lanes() == stripColumns && runLength == 0;
  format.pairsRows = method == Bytes && problem.rows > 1 && format.stepsPerSegment > 1 &&
                     hasInstruction(target, Primitive::MultiplyByteMatrices);
  if (method == Words && problem.weightBits <= 8)
    format.storage = WeightStorage::Bytes;
  if ((method == Bytes || (method == BytePairs && runLength > 1)) && problem.weightBits <= 4 &&
      format.stepsPerSegment > 1) {
    format.storage = WeightStorage::Nibbles;
    format.stepsPerSegment = roundUp(format.stepsPerSegment, 2);
  }
  format.hasMultipliers = method == BytePairs && runLength > 1 && !format.hasBlocks &&
                          format.storage == WeightStorage::Plain;
  return format;
}

std::vector<PanelFormat> bytePairFormats(const Target &target, const ProductProblem &problem) {
  const Depth &depth = problem.depth;
  std::vector<PanelFormat> formats = {formatOf(target, problem, BytePairs, 1, depth)};
  for (int64_t run = 2; run <= longestByteRun && run / 2 < formats[0].stepsPerSegment; run *= 2) {
    // The quantizer starts a run at each position of a window.
    if (depth.channels % (run * stepBytes) != 0 && depth.channels % stepBytes == 0 &&
        depth.channels < depth.length && run / 2 < depth.channels / stepBytes)
      formats.push_back(formatOf(
          target, problem, BytePairs, run,
          {depth.segments * depth.length / depth.channels, depth.channels, depth.channels}));
    formats.push_back(formatOf(target, problem, BytePairs, run, depth));
  }
  return formats;
}

} // namespace

double ProductPlan::cycles() const {
  // A correction is a run of one step.
  double stepsPerCorrection = format.runLength == 1 ? 1.25 : format.hasWideSums() ? 4 : 2;
  double multiplying = multiplyCycles * (1 + stepsPerCorrection * correctionsPerStep);
  double fetching = fetchCycles * (1 + correctionsPerStep);
  // Prefetching hides most of the shorter one.
  return std::max(multiplying, fetching) + 0.15 * std::min(multiplying, fetching);
}

std::string ProductPlan::describe() const {
  constexpr std::array methods = {"floats", "byte dots", "byte pairs", "widened bytes", "words"};
  return concat(format.pairsRows ? "byte matrices" : methods[static_cast<size_t>(format.method)],
                format.runLength > 0 ? concat(" in runs of ", format.runLength) : "",

                format.storage == WeightStorage::Nibbles ? ", 4 bits" : "", ", ", tileRows, "x",
                panelColumns, " tiles");
}

std::vector<PanelFormat> formatsFor(const Target &target, const ProductProblem &problem) {
  auto whole = [&](DotMethod method) {
    return formatOf(target, problem, method, 0, problem.depth);
  };
  if (problem.input == ElemKind::Float32)
    return {whole(Floats)};
  if (problem.input == ElemKind::Int16 && !problem.isSumPastInt32)
    return {whole(Words)};
  std::vector<PanelFormat> formats;
  if (problem.input == ElemKind::Int16) {
    for (int64_t run = 1; run <= longestWordRun && run / 2 < whole(Words).stepsPerSegment; run *= 2)
      formats.push_back(formatOf(target, problem, Words, run, problem.depth));
    return formats;
  }
  // Flash is scarce, so a microcontroller keeps plain bytes and widens them as it goes.
  if (problem.weightBits <= 8 &&
      (target.isScalar() || hasInstruction(target, Primitive::DotBytes) ||
       hasInstruction(target, Primitive::DotSignedBytes)))
    return {whole(Bytes)};
  if (problem.weightBits <= 8 && hasInstruction(target, Primitive::MultiplyBytePairs))
    formats = bytePairFormats(target, problem);
  // On NEON, widening bytes ahead of time would save about a hundredth.
  if (problem.weightBits > 8 || !target.hasNeon())
    formats.insert(formats.begin(), whole(WidenedBytes));
  // Half the size for a little more work, which pays where few rows wait for memory.
  if (problem.weightBits <= 8)
    formats.insert(formats.begin(), whole(WidenedBytes))->storage = WeightStorage::Bytes;
  return formats;
}

ProductPlan planProduct(const Target &target, const ProductProblem &problem,
                        const PanelFormat &format) {
  StepCosts costs = costsOf(format);
  int64_t allRows = problem.rows;
  int64_t allVectors = ceilDiv(problem.columns, target.lanes());
  bool isResident = problem.groups * problem.columns * format.columnBytes() <= blockBytes;
  // A few rows wait for memory, and narrow panels can be read two at a time.
  // On AVX-VNNI they also equal AVX-512's strips, so that one library holds them once.
  bool isNarrow = !isResident && (allRows <= 2 || (target.has("avxvnni") && target.lanes() == 8));
  int64_t widest = std::min<int64_t>(allVectors, isNarrow ? 2 : maxPanelVectors);
  ProductPlan best{.format = format};
  for (int rows = 1; rows <= std::min<int64_t>(allRows, maxTileRows); ++rows)
    for (int vectors = 1; vectors <= widest; ++vectors) {
      // Other widths would need blocks of too many panels to fill whole epilogues.
      bool fillsEpilogues = vectors <= 4 || vectors == 8 || vectors == allVectors;
      if (!fillsEpilogues ||
          (rows * vectors > 1 && registersFor(format, rows, vectors) > target.vectorRegisters()))
        continue;
      auto across = [&](int64_t height) {
        int64_t panels = allVectors / vectors;
        return panels * tileCycles(costs, format, height, vectors) +
               tileCycles(costs, format, height, allVectors % vectors);
      };
      int64_t tiles = allRows / rows;
      double cycles = problem.groups * (tiles * across(rows) + across(allRows % rows));
      if (best.tileRows == 0 || cycles < best.multiplyCycles)
        best = {format, rows, vectors, vectors * target.lanes(), 0, cycles};
    }
  best.spansGroups = problem.hasAdjacentGroups && best.panelColumns == problem.columns;
  best.blockColumns = chooseBlockColumns(problem, best, target.lanes());
  best.isResident = isResident;
  while (best.twinRows < 2 && !best.spansGroups &&
         registersFor(format, best.twinRows + 1, 2 * best.panelVectors) <= target.vectorRegisters())
    ++best.twinRows;
  best.fetchCycles = static_cast<double>(problem.groups * allVectors * target.lanes()) *
                     format.columnBytes() / fetchedBytesPerCycle;
  return best;
}

std::vector<int> tileSizes(const Dim &extent, int size) {
  std::vector<int> sizes = {size};
  if (extent.isConstant() && extent.value() % size != 0)
    sizes.push_back(static_cast<int>(extent.value() % size));
  for (int smaller : {4, 2, 1})
    if (!extent.isConstant() && smaller < size)
      sizes.push_back(smaller);
  return sizes;
}

} // namespace qc::cpu
