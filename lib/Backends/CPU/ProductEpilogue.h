// Does a product's stores, for sums that a microkernel has left in memory.
#pragma once

#include "ExprEmitter.h"

namespace qc::cpu {

class ProductEpilogue {
public:
  /// The stores' last axis runs over `columns`. `sumKind` is that of the sums in memory, which is
  /// float64 for an accumulator of int64.
  ProductEpilogue(StepEmitter &step, std::vector<Store> stores, int columnAxis, int64_t columns,
                  ElemKind sumKind);

  /// One row of one block. `axes` ends with its first column, which is a multiple of
  /// `epilogueVectors` registers.
  void emitRow(const Values &axes, Value *columnCount, Value *sums);

private:
  void emitColumns(const Values &axes, Value *first, int64_t count, Value *sums);

  StepEmitter &step_;
  std::vector<Store> stores_;
  int columnAxis_;
  int64_t columns_;
  ElemKind sumKind_;
  int64_t chunk_;
  int widest_;
};

} // namespace qc::cpu
