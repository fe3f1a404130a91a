// What all matrix products share: the loops over tiles, the step on a tile's sums, and the
// epilogue.
#pragma once

#include "ExprEmitter.h"
#include "MatrixTiling.h"

namespace qc::cpu {

class MatrixEmitter {
public:
  enum Axis { RowAxis, GroupAxis, ColumnAxis };

  /// Where one register tile lies.
  struct Tile {
    Value *group;
    Value *rowTile;
    Value *panel;
    Value *firstColumn;
    Values inputs; ///< The address of each row.
  };

  MatrixEmitter(StepEmitter &step, const Kernel &kernel);

  const Dim &rows() const { return rows_; }
  const Dim &columns() const { return columns_; }
  /// An operand's index over Axis, with the sum's own axes at zero.
  Exprs indexOf(const Contraction::Operand &operand) const {
    return substituteAxes(operand.index, axes_);
  }

  /// `sumsOf` gives a tile's sums, a row after the other. It takes about `steps` steps.
  StepShape emit(const MatrixTiling &tiling, int64_t steps,
                 const std::function<Values(const Tile &)> &sumsOf);

  /// Multiplies the 4 bytes at `offset` in each row by the weights, and adds that to `sums`. With
  /// `mask`, only those bits of the input count.
  void addStep(DotMethod method, Values &sums, const Tile &tile, Value *offset,
               const Values &weights, std::optional<uint32_t> mask = {});

private:
  Value *addProducts(DotMethod method, Value *sum, Value *x, const Values &weights, size_t vector);
  Value *rowAt(Value *rowTile, Value *position);
  void emitEpilogue(const Tile &tile, const Values &sums);
  void emitNarrowEpilogue(const Tile &tile, const Values &sums);

  StepEmitter &step_;
  const Contraction &contraction_;
  Exprs axes_;
  Dim rows_;
  Dim groups_;
  Dim columns_;
  std::vector<Store> stores_;
  MatrixTiling tiling_{};
};

} // namespace qc::cpu
