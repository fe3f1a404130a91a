#include "WinogradPatches.h"

#include <bit>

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
