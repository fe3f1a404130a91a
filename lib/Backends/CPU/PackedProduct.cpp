// A matrix product with constant weights. A step's tile is a few rows by one block of columns, and
// neighbours share their weights.
#include "Microkernel.h"
#include "PackedWeights.h"
#include "ProductEpilogue.h"
#include "Steps.h"
#include "Winograd.h"

namespace qc::cpu {
namespace {

enum Axis { RowAxis, GroupAxis, ColumnAxis };

class PackedProduct {
public:
  PackedProduct(StepEmitter &step, const Kernel &kernel, const WeightPacker &packer)
      : step_(step), problem_(packer.problem()), packed_(packer.pack()), plan_(packed_.plan),
        format_(plan_.format), input_(std::get<Contraction>(kernel.form).input),
        lanes_(step.target().lanes()), blocks_(ceilDiv(problem_.columns, plan_.blockColumns)) {
    ContractionAxes classes(kernel);
    Exprs axes(kernel.rank() + kernel.reducedExtents().size());
    rows_ = mergeAxes(kernel, classes.rows, RowAxis, axes);
    rowTiles_ = ceilDiv(rows_, plan_.tileRows);
    mergeAxes(kernel, classes.groups, GroupAxis, axes);
    mergeAxes(kernel, classes.column ? std::vector{*classes.column} : std::vector<int>(),
              ColumnAxis, axes);
    input_.index = substituteAxes(input_.index, axes);
    ElemKind sumKind = format_.hasWideSums() ? ElemKind::Float64
                       : format_.hasBlocks   ? ElemKind::Float32
                                             : std::get<Contraction>(kernel.form).sumKind;
    epilogue_.emplace(step, withAxes(kernel, axes).stores, ColumnAxis, problem_.columns, sumKind);
    // One stride for most products lets them share microkernels. The odd cache line keeps their
    // rows apart in the cache's sets.
    sumsRowStride_ = roundUp(plan_.blockColumns, 256) * format_.sumBytes() + 64;
  }

  StepShape emit() {
    panels_ = step_.addConstant(packed_.panels);
    if (format_.segments > 1 || format_.hasBlocks || format_.hasCorrections)
      tables_ = step_.addConstant(packed_.tables);
    sums_ = step_.scratch(plan_.tileRows * sumsRowStride_);
    inputs_ = step_.onStack(llvm::ArrayType::get(step_.getPtrTy(), plan_.tileRows));
    step_.forEachTile([&](Value *position) {
      Value *outer = step_.CreateUDiv(position, step_.size(rowTiles_));
      emitTile(step_.CreateUDiv(outer, step_.index(blocks_)),
               step_.CreateURem(outer, step_.index(blocks_)),
               step_.CreateURem(position, step_.size(rowTiles_)));
    });
    double rows = static_cast<double>(rows_.bounds().highest);
    double epilogue = 3. * problem_.groups * ceilDiv(problem_.columns, lanes_);
    return {problem_.groups * blocks_ * rowTiles_,
            rows * (plan_.multiplyCycles / problem_.rows + epilogue), plan_.describe()};
  }

private:
  Value *times(Value *value, int64_t factor) {
    return step_.CreateNSWMul(value, step_.index(factor));
  }

  void emitTile(Value *group, Value *block, Value *rowTile) {
    Value *firstRow = times(rowTile, plan_.tileRows);
    Value *rows = step_.partOf(rows_, firstRow, plan_.tileRows);
    for (int i = 0; i < plan_.tileRows; ++i) {
      Value *row = step_.CreateNSWAdd(firstRow, step_.index(i));
      if (!rows_.isConstant())
        row = step_.smaller(row, step_.size(rows_ - 1));
      step_.CreateStore(ExprEmitter(step_, {{row, group}}).address(input_.buffer, input_.index),
                        step_.advance(inputs_, i * sizeof(void *)));
    }
    Value *firstColumn = blocks_ == 1 ? step_.index(0) : times(block, plan_.blockColumns);
    Value *columns = step_.partOf(problem_.columns, firstColumn, plan_.blockColumns);
    Value *panels =
        step_.advance(panels_, step_.multiplyAdd(group, packed_.groupBytes,
                                                 times(firstColumn, format_.columnBytes())));
    forSmallestFit(step_, tileSizes(rows_, plan_.tileRows), rows,
                   [&](int height) { multiply(height, rowTile, panels, columns); });
    step_.loop(step_.index(0), rows, [&](Value *row) {
      epilogue_->emitRow({step_.CreateNSWAdd(firstRow, row), group, firstColumn}, columns,
                         step_.advance(sums_, times(row, sumsRowStride_)));
    });
  }

  /// Each tile of rows fetches its share of the next block, so that weights arrive from memory at
  /// an even rate and not all during a block's first tile.
  void multiply(int height, Value *rowTile, Value *panels, Value *columns) {
    auto share = [&](int64_t bytes) {
      return step_.size(floorDiv(bytes + rowTiles_ - 1, max(rowTiles_, 1)));
    };
    int64_t blockBytes = roundUp(plan_.blockColumns, lanes_) * format_.columnBytes();
    int64_t panelBytes = plan_.panelColumns * format_.columnBytes();
    Value *vectors =
        step_.CreateUDiv(step_.CreateNSWAdd(columns, step_.index(lanes_ - 1)), step_.index(lanes_));
    Value *next = step_.advance(panels, times(vectors, lanes_ * format_.columnBytes()));
    Value *whole = step_.CreateUDiv(vectors, step_.index(plan_.panelVectors));
    // A tile of the full height is seldom alone.
    int64_t sharers =
        std::max<int64_t>(rowTiles_.bounds().lowest, height > 2 && !rowTiles_.isConstant() ? 2 : 1);
    auto call = [&](int width, Value *first, Value *count) {
      Microkernel{format_, height, width, sumsRowStride_, plan_.panelColumns * format_.sumBytes(),
                  0,       sharers}
          .call(step_,
                {inputs_, step_.advance(panels, times(first, panelBytes)), count,
                 step_.advance(sums_, times(first, plan_.panelColumns * format_.sumBytes())),
                 tables_,
                 step_.advance(next, step_.CreateAdd(step_.CreateMul(rowTile, share(blockBytes)),
                                                     step_.CreateMul(first, share(panelBytes)))),
                 share(ceilDiv(width * lanes_ * format_.columnBytes(), format_.steps()))});
    };
    auto callWhole = [&] { call(plan_.panelVectors, step_.index(0), whole); };
    int rest = static_cast<int>(ceilDiv(problem_.columns, lanes_) % plan_.panelVectors);
    if (rest == 0) {
      callWhole();
      return;
    }
    step_.ifThen(step_.CreateIsNotNull(whole), callWhole);
    step_.ifThen(step_.CreateICmpNE(times(whole, plan_.panelVectors), vectors),
                 [&] { call(rest, whole, step_.index(1)); });
  }

  StepEmitter &step_;
  const ProductProblem &problem_;
  PackedWeights packed_;
  const ProductPlan &plan_;
  const PanelFormat &format_;
  Contraction::Operand input_;
  int lanes_;
  Dim rows_;
  Dim rowTiles_;
  int64_t blocks_;
  int64_t sumsRowStride_;
  std::optional<ProductEpilogue> epilogue_;
  Value *panels_ = nullptr;
  Value *tables_ = nullptr;
  Value *sums_ = nullptr;
  Value *inputs_ = nullptr;
};

} // namespace

StepShape emitPackedProduct(StepEmitter &step, const Kernel &kernel) {
  WeightPacker packer(step.target(), step.program(), kernel);
  std::optional<StepShape> winograd = emitWinograd(step, kernel, packer);
  return winograd ? *winograd : PackedProduct(step, kernel, packer).emit();
}

} // namespace qc::cpu
