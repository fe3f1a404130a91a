#include "MatrixTiling.h"

#include "qc/Support/Arithmetic.h"

#include <algorithm>

namespace qc::cpu {
namespace {

/// A quarter to a half of the second-level cache of current processors, which leaves room for the
/// input, the output and the next block.
constexpr int64_t blockBytes = 128 << 10;
/// Each row takes a general register for its address.
constexpr int maxTileRows = 8;
constexpr int maxPanelVectors = 8;

struct MethodCosts {
  int spareRegisters;  ///< For the input, constants and intermediate products.
  double cyclesPerSum; ///< With two multipliers.
  double latency;      ///< Before a sum can be added to again.
};

MethodCosts costsOf(DotMethod method) {
  switch (method) {
  case DotMethod::Floats:
  case DotMethod::Bytes:
    return {1, 0.5, 5};
  case DotMethod::BytePairs:
    return {4, 1, 1};
  case DotMethod::WidenedBytes:
    return {4, 1.2, 2};
  default:
    return {3, 0.6, 2};
  }
}

/// How many blocks of `length` it takes for each element, overlap included. A size that varies is
/// judged on its powers of two, down to where the product no longer takes much of a run.
double blocksPerElement(const Dim &extent, int64_t length) {
  auto [lowest, highest] = extent.bounds();
  double sum = static_cast<double>(ceilDiv(highest, length)) / highest;
  int count = 1;
  for (int64_t size = 8; size < highest; size *= 2)
    if (size >= lowest) {
      sum += static_cast<double>(ceilDiv(size, length)) / size;
      ++count;
    }
  return sum / count;
}

} // namespace

MatrixTiling chooseTiling(const Target &target, const MatrixProblem &problem) {
  MethodCosts costs = costsOf(problem.method);
  int registers = target.vectorRegisters() - costs.spareRegisters - problem.extraRegisters;
  int64_t allVectors = ceilDiv(problem.columns.bounds().highest, target.lanes());
  // Fewer columns than a panel has are finished one at a time, if their number varies.
  int64_t widest =
      std::min<int64_t>(allVectors, problem.columns.isConstant() ? maxPanelVectors : 2);
  MatrixTiling best{};
  double bestCycles = 0;
  for (int rows = 1; rows <= std::min<int64_t>(problem.rows.bounds().highest, maxTileRows); ++rows)
    for (int vectors = 1; vectors <= widest; ++vectors) {
      int weightLoads = vectors * weightParts(problem.method);
      if (rows * vectors + (rows == 1 ? 0 : weightLoads) > registers)
        continue;
      double step = std::max(
          {rows * vectors * costs.cyclesPerSum, 0.5 * (rows + weightLoads), costs.latency});
      // Weights come from the second-level cache, and loop control is not free either.
      double overhead = 0.3 + 0.1 * rows + 0.15 * weightLoads;
      int64_t columns = vectors * target.lanes();
      double cycles = (step + overhead) * blocksPerElement(problem.rows, rows) *
                      blocksPerElement(problem.columns, columns);
      if (bestCycles == 0 || cycles < bestCycles) {
        bestCycles = cycles;
        best = {rows, vectors, columns};
      }
    }
  int64_t panels = ceilDiv(allVectors, best.panelVectors);
  int64_t fitting = std::max<int64_t>(blockBytes / (problem.bytesPerColumn * best.panelColumns), 1);
  best.panelsPerBlock = ceilDiv(panels, ceilDiv(panels, fitting));
  return best;
}

} // namespace qc::cpu
