#include "ProductEpilogue.h"

#include "ProductPlan.h"

#include <bit>

namespace qc::cpu {

ProductEpilogue::ProductEpilogue(StepEmitter &step, std::vector<Store> stores, int columnAxis,
                                 int64_t columns, ElemKind sumKind)
    : step_(step), stores_(std::move(stores)), columnAxis_(columnAxis), columns_(columns),
      sumKind_(sumKind), chunk_(epilogueVectors * step.target().lanes()),
      widest_(isContiguous(step.program(), {.stores = stores_}, columnAxis)
                  ? chunk_
                  : step.target().lanes()) {
  if (sumKind == ElemKind::Float64)
    stores_ = withFloat64Sum(stores_);
}

void ProductEpilogue::emitRow(const Values &axes, Value *columnCount, Value *sums) {
  Value *whole = step_.CreateAnd(columnCount, -chunk_);
  auto emitChunks = [&] {
    step_.loop(step_.index(0), step_.CreateUDiv(whole, step_.index(chunk_)), [&](Value *chunk) {
      emitColumns(axes, step_.CreateNSWMul(chunk, step_.index(chunk_)), chunk_, sums);
    });
  };
  auto emitRest = [&] { emitColumns(axes, whole, columns_ % chunk_, sums); };
  if (columns_ % chunk_ == 0) {
    emitChunks();
  } else if (columns_ < chunk_) {
    emitRest();
  } else {
    step_.ifThen(step_.CreateIsNotNull(whole), emitChunks);
    step_.ifThen(step_.CreateICmpNE(whole, columnCount), emitRest);
  }
}

/// Works in powers of two, the widths for which LLVM narrows and stores well.
void ProductEpilogue::emitColumns(const Values &axes, Value *first, int64_t count, Value *sums) {
  std::vector<VectorPoints> vectors;
  for (int done = 0, lanes = 0; done < count; done += lanes) {
    lanes = std::min<int>(std::bit_floor<unsigned>(count - done), widest_);
    Value *column = step_.CreateNSWAdd(first, step_.index(done));
    Value *sum = step_.load(step_.typeOf(sumKind_, lanes),
                            step_.CreateGEP(step_.typeOf(sumKind_), sums, column));
    vectors.push_back({axes, columnAxis_, lanes, sum, true});
    vectors.back().axes.back() = step_.CreateNSWAdd(axes.back(), column);
  }
  emitStoresAt(step_, vectors, stores_);
}

} // namespace qc::cpu
