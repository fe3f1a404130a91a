#include "MatrixEmitter.h"

#include <llvm/IR/InlineAsm.h>

#include <bit>

namespace qc::cpu {
namespace {

/// Passes an integer sum through an empty instruction. LLVM would otherwise regroup the additions
/// of neighbouring steps, and run out of registers for the products that then have to wait.
Value *pinned(StepEmitter &step, Value *sum) {
  llvm::Type *type = sum->getType();
  if (type->isFPOrFPVectorTy() || step.target().isEmulated())
    return sum;
  return step.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), "", "=v,0", false), {sum});
}

} // namespace

MatrixEmitter::MatrixEmitter(StepEmitter &step, const Kernel &kernel)
    : step_(step), contraction_(std::get<Contraction>(kernel.form)),
      axes_(kernel.rank() + contraction_.extents.size()) {
  ContractionAxes classes(kernel);
  rows_ = mergeAxes(kernel, classes.rows, RowAxis, axes_);
  groups_ = mergeAxes(kernel, classes.groups, GroupAxis, axes_);
  columns_ = mergeAxes(kernel, classes.column ? std::vector{*classes.column} : std::vector<int>(),
                       ColumnAxis, axes_);
  stores_ = withAxes(kernel, axes_).stores;
}

/// The last tile overlaps its neighbour, or repeats its last row if there may be too few for that.
Value *MatrixEmitter::rowAt(Value *rowTile, Value *position) {
  if (rows_.bounds().lowest >= tiling_.tileRows)
    return step_.CreateNSWAdd(step_.blockStart(rowTile, tiling_.tileRows, rows_), position);
  return step_.smaller(step_.multiplyAdd(rowTile, tiling_.tileRows, position),
                       step_.size(rows_ - 1));
}

// A step's tile is one block of panels by one tile of rows, and neighbours share their weights.
StepShape MatrixEmitter::emit(const MatrixTiling &tiling, int64_t steps,
                              const std::function<Values(const Tile &)> &sumsOf) {
  tiling_ = tiling;
  Dim rowTiles = ceilDiv(rows_, tiling.tileRows);
  Dim panels = ceilDiv(columns_, tiling.panelColumns);
  Dim blocks = ceilDiv(panels, tiling.panelsPerBlock);
  Exprs inputIndex = indexOf(contraction_.input);
  step_.forEachTile([&](Value *position) {
    Value *outer = step_.CreateUDiv(position, step_.size(rowTiles));
    Tile tile{step_.CreateUDiv(outer, step_.size(blocks)),
              step_.CreateURem(position, step_.size(rowTiles))};
    for (int i = 0; i < tiling.tileRows; ++i)
      tile.inputs.push_back(ExprEmitter(step_, {{rowAt(tile.rowTile, step_.index(i)), tile.group}})
                                .address(contraction_.input.buffer, inputIndex));
    Value *perBlock = step_.index(tiling.panelsPerBlock);
    Value *first = step_.CreateNSWMul(step_.CreateURem(outer, step_.size(blocks)), perBlock);
    step_.loop(first, step_.smaller(step_.CreateNSWAdd(first, perBlock), step_.size(panels)),
               [&](Value *panel) {
                 tile.panel = panel;
                 tile.firstColumn = step_.blockStart(panel, tiling.panelColumns, columns_);
                 Values sums = sumsOf(tile);
                 step_.ifAtLeast(
                     columns_, std::min(tiling.panelColumns, columns_.bounds().highest),
                     [&] { return emitEpilogue(tile, sums), Values(); },
                     [&] { return emitNarrowEpilogue(tile, sums), Values(); });
               });
  });
  double registers =
      static_cast<double>((groups_ * rows_ * panels).bounds().highest) * tiling.panelVectors;
  return {groups_ * blocks * rowTiles, registers * (steps + 4)};
}

void MatrixEmitter::addStep(DotMethod method, Values &sums, const Tile &tile, Value *offset,
                            const Values &weights, std::optional<uint32_t> mask) {
  Value **sum = sums.data();
  for (Value *input : tile.inputs) {
    Value *x = step_.load((*sum)->getType()->getScalarType(), step_.advance(input, offset));
    x = step_.CreateVectorSplat(step_.target().lanes(), mask ? step_.CreateAnd(x, *mask) : x);
    for (int vector = 0; vector < tiling_.panelVectors; ++vector, ++sum)
      *sum = pinned(step_, addProducts(method, *sum, x, weights, vector));
  }
}

Value *MatrixEmitter::addProducts(DotMethod method, Value *sum, Value *x, const Values &weights,
                                  size_t vector) {
  auto words = [&](uint16_t word) { return llvm::ConstantInt::get(x->getType(), word * 0x10001U); };
  switch (method) {
  case DotMethod::Floats:
    return step_.addProduct(sum, x, weights[vector]);
  case DotMethod::Bytes:
    return step_.primitive(Primitive::DotBytes, {sum, x, weights[vector]});
  case DotMethod::BytePairs:
    return step_.primitive(
        Primitive::DotWords,
        {sum, step_.primitive(Primitive::MultiplyBytePairs, {x, weights[vector]}), words(1)});
  case DotMethod::Words:
    return step_.primitive(Primitive::DotWords, {sum, x, weights[vector]});
  case DotMethod::WidenedBytes:
    break;
  }
  Value *asWords =
      step_.CreateBitCast(x, step_.typeOf(ElemKind::Int16, 2 * step_.target().lanes()));
  Value *even = step_.CreateAnd(x, words(0xff));
  Value *odd = step_.CreateBitCast(step_.CreateLShr(asWords, 8), x->getType());
  sum = step_.primitive(Primitive::DotWords, {sum, even, weights[vector]});
  return step_.primitive(Primitive::DotWords, {sum, odd, weights[tiling_.panelVectors + vector]});
}

/// Works in powers of two, the widths for which LLVM narrows and stores well.
void MatrixEmitter::emitEpilogue(const Tile &tile, const Values &sums) {
  int count = static_cast<int>(std::min(tiling_.panelColumns, columns_.bounds().highest));
  int native = step_.target().lanes();
  int widest = isContiguous(step_.program(), {.stores = stores_}, ColumnAxis) ? 4 * native : native;
  std::vector<VectorPoints> vectors;
  for (int i = 0; i < tiling_.tileRows; ++i) {
    auto own = sums.begin() + i * tiling_.panelVectors;
    Value *row = step_.joinLanes({own, own + tiling_.panelVectors});
    for (int first = 0, lanes = 0; first < count; first += lanes) {
      lanes = std::min<int>(std::bit_floor<unsigned>(count - first), widest);
      Values axes = {rowAt(tile.rowTile, step_.index(i)), tile.group,
                     step_.CreateNSWAdd(tile.firstColumn, step_.index(first))};
      vectors.push_back({axes, ColumnAxis, lanes, step_.lanesOf(row, first, lanes),
                         lanes <= native && isMultiple(columns_, lanes)});
    }
  }
  emitStoresAt(step_, vectors, stores_);
}

/// For a run with fewer columns than a panel.
void MatrixEmitter::emitNarrowEpilogue(const Tile &tile, const Values &sums) {
  llvm::Type *vector = sums[0]->getType();
  Value *spilled = step_.onStack(llvm::ArrayType::get(vector, sums.size()));
  for (size_t i = 0; i < sums.size(); ++i)
    step_.CreateStore(sums[i], step_.CreateGEP(vector, spilled, step_.index(i)));
  step_.loop(tiling_.tileRows, [&](Value *row) {
    step_.loop(columns_, [&](Value *column) {
      llvm::Type *lane = vector->getScalarType();
      Value *sum =
          step_.load(lane, step_.CreateGEP(lane, spilled,
                                           step_.multiplyAdd(row, tiling_.panelColumns, column)));
      ExprEmitter(step_, {{rowAt(tile.rowTile, row), tile.group, column}, ColumnAxis, 1, sum})
          .emitStores(stores_);
    });
  });
}

} // namespace qc::cpu
