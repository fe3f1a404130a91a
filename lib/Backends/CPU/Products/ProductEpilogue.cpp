#include "ProductEpilogue.h"

#include "ProductPlan.h"

#include <bit>

namespace qc::cpu {

ProductEpilogue::ProductEpilogue(StepEmitter &step, std::vector<Store> stores, int columnAxis,
                                 int64_t columns, int64_t mostRows, ElemKind sumKind)
    : step_(step), stores_(std::move(stores)), columnAxis_(columnAxis), columns_(columns),
      sumKind_(sumKind),
      chunk_((step.target().prefersSmallCode() ? 1 : epilogueVectors) * step.target().lanes()),
      widest_(isContiguous(step.program(), {.stores = stores_}, columnAxis)
                  ? chunk_
                  : step.target().lanes()),
      rowsInStep_(mostRows > 1 && isLongChain(stores_) && !step.target().prefersSmallCode() ? 2
                                                                                            : 1) {
  if (sumKind == ElemKind::Float64)
    stores_ = withFloat64Sum(stores_);
}

void ProductEpilogue::emit(Value *rowCount, Value *columnCount,
                           const std::function<Row(Value *)> &rowAt) {
  Value *last = step_.CreateNSWSub(rowCount, step_.index(1));
  Value *rounds =
      step_.CreateNSWAdd(step_.CreateUDiv(last, step_.index(rowsInStep_)), step_.index(1));
  step_.loop(step_.index(0), rounds, [&](Value *round) {
    std::vector<Row> rows;
    for (int i = 0; i < rowsInStep_; ++i) {
      Value *row = step_.multiplyAdd(round, rowsInStep_, step_.index(i));
      rows.push_back(rowAt(i == 0 ? row : step_.smaller(row, last)));
    }
    emitRows(rows, columnCount);
  });
}

void ProductEpilogue::emitRows(const std::vector<Row> &rows, Value *columnCount) {
  Value *whole = step_.CreateAnd(columnCount, -chunk_);
  auto emitChunks = [&] {
    step_.loop(step_.index(0), step_.CreateUDiv(whole, step_.index(chunk_)), [&](Value *chunk) {
      emitColumns(rows, step_.CreateNSWMul(chunk, step_.index(chunk_)), chunk_);
    });
  };
  auto emitRest = [&] { emitColumns(rows, whole, columns_ % chunk_); };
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
void ProductEpilogue::emitColumns(const std::vector<Row> &rows, Value *first, int64_t count) {
  std::vector<VectorPoints> vectors;
  for (const auto &[axes, sums] : rows)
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
