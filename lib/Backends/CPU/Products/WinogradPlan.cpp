#include "WinogradPlan.h"

#include <bit>
#include <numeric>

namespace qc::cpu {
namespace {

/// Weights up to this size stay in the second-level cache from one batch to the next.
constexpr int64_t residentBytes = 192 << 10;
/// Otherwise this many tiles of rows share each weight, which is enough to hide its fetching.
constexpr int64_t tilesPerFetch = 3;
/// Transformed weights past this size are not worth their memory if so few outputs use them.
constexpr int64_t largeBytes = 1536 << 10;
constexpr int64_t fewOutputs = 16 * 16;
/// To make one register of them, whose store goes to the second-level cache.
constexpr double weightTransformCycles = 2.4;

/// A product's odd factor has an inverse modulo 2^32, but its factors of two take bits from the
/// sum.
bool isExact(const WinogradProblem &problem, const WinogradPlan &plan) {
  int64_t largestWeight = int64_t{plan.down.weightGrowth() * plan.across.weightGrowth()}
                          << (problem.weightBits - 1);
  return largestWeight <= INT16_MAX &&
         problem.largestSum <= INT32_MAX >> std::countr_zero<unsigned>(plan.factor());
}

/// For one patch.
double transformCycles(const Target &target, const WinogradProblem &problem,
                       const WinogradPlan &plan) {
  double perPoint = 1 + 0.25 * (plan.down.outputs + plan.across.outputs);
  int64_t vectors =
      ceilDiv(problem.channels, 2 * target.lanes()) + ceilDiv(problem.columns, target.lanes());
  return 30 + perPoint * plan.points() * vectors;
}

WinogradPlan planWith(const Target &target, const WinogradProblem &problem, WinogradAxis down,
                      WinogradAxis across) {
  WinogradPlan plan{down, across};
  plan.patches = problem.images * ceilDiv(problem.height, down.outputs) *
                 ceilDiv(problem.width, across.outputs);
  Extents typical = typicalExtents({problem.images, problem.height, problem.width});
  int64_t patches = plan.typicalPatches =
      typical[0] * ceilDiv(typical[1], down.outputs) * ceilDiv(typical[2], across.outputs);
  ProductProblem product{.rows = patches,
                         .groups = plan.points(),
                         .columns = problem.columns,
                         .depth = {1, problem.channels, problem.channels},
                         .input = ElemKind::Int16,
                         .weightBits = 16};
  PanelFormat format = formatsFor(target, product).front();
  format.hasHeader = format.isStriped = false;
  plan.product = planProduct(target, product, format);
  plan.product.blockColumns =
      std::min(std::lcm<int64_t>(plan.product.panelColumns, epilogueVectors * target.lanes()),
               problem.columns);

  int64_t bytes = plan.points() * problem.columns * format.columnBytes();
  bool isResident = bytes <= residentBytes;
  plan.tilesPerBatch =
      isResident
          ? 1
          : std::clamp<int64_t>(ceilDiv(plan.patches.bounds().highest, plan.product.tileRows), 1,
                                tilesPerFetch);
  plan.transformsWeights = problem.savesMemory && problem.weightBits <= 8 && bytes > largeBytes &&
                           qc::product(typical) <= fewOutputs;
  int64_t registers = plan.batchCount(patches).value() * bytes / (stepBytes * target.lanes());
  plan.cycles =
      patches * transformCycles(target, problem, plan) +
      (plan.transformsWeights ? plan.product.multiplyCycles + weightTransformCycles * registers
                              : plan.product.cycles());
  return plan;
}

} // namespace

Dim WinogradPlan::batchCount(const Dim &count) const {
  Dim tiles = ceilDiv(count, product.tileRows);
  if (tilesPerBatch == 1)
    return tiles;
  // One, or else an even number, so that two threads end together.
  return min(ceilDiv(tiles, 2 * tilesPerBatch) * 2, max(ceilDiv(tiles, tilesPerBatch) * 2 - 1, 0));
}

std::optional<WinogradPlan> planWinograd(const Target &target, const WinogradProblem &problem) {
  // Its weights would take several times the flash.
  if (target.isScalar())
    return std::nullopt;
  std::optional<WinogradPlan> best;
  for (int down : {2, 4})
    for (int across : {2, 4}) {
      WinogradPlan plan = planWith(target, problem, {down}, {across});
      if (isExact(problem, plan) && (!best || plan.cycles < best->cycles))
        best = plan;
    }
  return best;
}

} // namespace qc::cpu
