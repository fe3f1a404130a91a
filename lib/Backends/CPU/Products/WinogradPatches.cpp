#include "WinogradPatches.h"

#include "WinogradWeights.h"

#include <bit>
#include <numeric>

namespace qc::cpu {
namespace {

/// Integer lanes, for WinogradAxis.
struct Lanes {
  StepEmitter *step;
  Value *value;

  Lanes operator+(const Lanes &other) const { return {step, step->CreateAdd(value, other.value)}; }
  Lanes operator-(const Lanes &other) const { return {step, step->CreateSub(value, other.value)}; }
  Lanes operator<<(int bits) const { return {step, step->CreateShl(value, bits)}; }
};

using Transform = std::vector<Lanes> (WinogradAxis::*)(const std::vector<Lanes> &) const;

/// Transforms each column of a patch, and then each row of the result.
void transformPatch(StepEmitter &step, const WinogradPlan &plan, Transform transform,
                    const PatchLoad &load, const PatchStore &store) {
  std::vector<std::vector<Lanes>> rows;
  for (int x = 0; x < plan.across.points(); ++x) {
    std::vector<Lanes> column(plan.down.points());
    for (int y = 0; y < plan.down.points(); ++y)
      column[y] = {&step, load(y, x)};
    column = (plan.down.*transform)(column);
    rows.resize(column.size());
    for (size_t y = 0; y < column.size(); ++y)
      rows[y].push_back(column[y]);
  }
  for (int y = 0; y < std::ssize(rows); ++y)
    for (int x = 0; const Lanes &result : (plan.across.*transform)(rows[y]))
      store(y, x++, result.value);
}

/// Takes out the factors' common part, and adds the outer taps first, so that points share terms.
Value *combined(StepEmitter &step, std::array<int32_t, 3> factors,
                const std::function<Value *(int)> &tap) {
  int32_t common =
      std::gcd(factors[0], std::gcd(factors[1], factors[2])) * (factors[0] < 0 ? -1 : 1);
  auto times = [&](Value *value, int32_t factor) {
    return step.CreateMul(value, llvm::ConstantInt::getSigned(value->getType(), factor));
  };
  Value *sum = nullptr;
  for (int i : {0, 2, 1})
    if (int32_t factor = factors[i] / common) {
      Value *term = times(tap(i), std::abs(factor));
      sum = !sum ? term : factor < 0 ? step.CreateSub(sum, term) : step.CreateAdd(sum, term);
    }
  return times(sum, common);
}

/// Modulo 2^32, by Newton's method.
uint32_t inverseOf(uint32_t odd) {
  uint32_t inverse = odd;
  while (inverse * odd != 1)
    inverse *= 2 - inverse * odd;
  return inverse;
}

} // namespace

void transformInputPatch(StepEmitter &step, const WinogradPlan &plan, const PatchLoad &load,
                         const PatchStore &store) {
  transformPatch(step, plan, &WinogradAxis::transformInput<Lanes>, load, store);
}

void transformWeightRow(StepEmitter &step, const WinogradPlan &plan, int y, int width, Value *taps,
                        Value *firstColumn, Value *points) {
  int lanes = step.target().lanes();

  int64_t steps = plan.product.format.stepsPerSegment;
  int64_t stripBytes = steps * winogradStepBytes;
  int64_t rowBytes = width * lanes * stepBytes;
  int64_t pointBytes = plan.madePointBytes();
  auto define = [&](StepEmitter &callee, const Values &given) {
    callee.loop(steps, [&](Value *position) {
      std::vector<std::array<Value *, 3>> rows(width);
      for (int vector = 0; vector < width; ++vector) {
        Values at = callee.split(callee.plus(given[1], vector * lanes),
                                 {INT32_MAX / stripColumns, stripColumns});
        Value *from = callee.advance(
            given[0],
            callee.multiplyAdd(position, winogradStepBytes,
                               callee.multiplyAdd(at[0], stripBytes, callee.times(at[1], 2))));
        // Each row fetches a line of each step of the strips that come next.
        if (vector * lanes % stripColumns == 0)
          callee.prefetch(callee.advance(from, ceilDiv(width * lanes, stripColumns) * stripBytes +
                                                   y * winogradStepBytes / plan.down.points()));

        for (int x = 0; x < 3; ++x)
          rows[vector][x] = combined(callee, plan.down.weightFactors(y), [&](int down) {
            Value *bytes = callee.load(callee.typeOf(ElemKind::Int8, 2 * lanes),
                                       callee.advance(from, (3 * down + x) * winogradTapBytes));
            return callee.CreateSExt(bytes, callee.typeOf(ElemKind::Int16, 2 * lanes));
          });
      }
      // Volatile, so that each cache line is filled at once.
      for (int x = 0; x < plan.across.points(); ++x)
        for (int vector = 0; vector < width; ++vector)
          callee.CreateAlignedStore(
              combined(callee, plan.across.weightFactors(x),
                       [&](int i) { return rows[vector][i]; }),
              callee.advance(
                  given[2],
                  callee.multiplyAdd(position, rowBytes,
                                     callee.index(x * pointBytes + vector * lanes * stepBytes))),
              llvm::Align(1), true);
    });
  };
  Extents shape = {plan.down.outputs, plan.across.outputs, y, width, steps, pointBytes};
  step.callShared(concat("weightRow.", join(shape, ".")), {taps, firstColumn, points}, define);
}

void transformOutputPatch(StepEmitter &step, const WinogradPlan &plan, const PatchLoad &load,
                          const PatchStore &store) {
  int twos = std::countr_zero<unsigned>(plan.factor());
  transformPatch(step, plan, &WinogradAxis::transformOutput<Lanes>, load,
                 [&](int y, int x, Value *scaled) {
                   Value *inverse =
                       llvm::ConstantInt::get(scaled->getType(), inverseOf(plan.factor() >> twos));
                   store(y, x, step.CreateAShr(step.CreateMul(scaled, inverse), twos));
                 });
}

} // namespace qc::cpu
