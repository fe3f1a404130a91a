// Does a product's stores, for sums that a microkernel has left in memory.
#pragma once

#include "ExprEmitter.h"

namespace qc::cpu {

class ProductEpilogue {
public:
  /// The stores' last axis runs over `columns`. `sumKind` is that of the sums in memory, which is
  /// float64 for an accumulator of int64.
  ProductEpilogue(StepEmitter &step, std::vector<Store> stores, int columnAxis, int64_t columns,
                  int64_t mostRows, ElemKind sumKind);

  struct Row {
    /// The last is the first column of a block, which is a multiple of `epilogueVectors` registers.
    Values axes;
    Value *sums;
  };

  /// There is at least one row.
  void emit(Value *rowCount, Value *columnCount, const std::function<Row(Value *)> &rowAt);

private:
  void emitRows(const std::vector<Row> &rows, Value *columnCount);
  void emitColumns(const std::vector<Row> &rows, Value *first, int64_t count);

  StepEmitter &step_;
  std::vector<Store> stores_;
  int columnAxis_;
  int64_t columns_;
  ElemKind sumKind_;
  int64_t chunk_;
  int widest_;
  int rowsInStep_;
};

} // namespace qc::cpu
