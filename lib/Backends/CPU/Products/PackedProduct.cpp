// A matrix product with constant weights. A step's tile is a few rows by one block of columns.
#include "Microkernel.h"
#include "PackedWeights.h"
#include "ProductEpilogue.h"
#include "Steps.h"
#include "Winograd.h"

namespace qc::cpu {
namespace {

class PackedProduct {
public:
  PackedProduct(StepEmitter &step, const ProductView &view, const ProductPlan &plan)
      : step_(step), view_(view), plan_(plan), packed_(packWeights(step.target(), view, plan)),
        format_(packed_.format), lanes_(step.target().lanes()), rows_(view.rows),
        rowTiles_(ceilDiv(rows_, plan.tileRows)),
        groups_(plan.spansGroups ? 1 : view.problem.groups),
        columns_(view.problem.columns * view.problem.groups / groups_),
        blocks_(ceilDiv(columns_, plan.blockColumns)),
        epilogue_(step, plan.spansGroups ? view.storesAcrossGroups : view.stores,
                  ProductView::ColumnAxis, columns_, plan.tileRows, format_.sumKind()) {
    // One stride for most products lets them share microkernels. The odd cache line keeps their
    // rows apart in the cache's sets.
    sumsRowStride_ = roundUp(plan_.blockColumns, 256) * format_.sumBytes() + cacheLine;
  }

  StepShape emit() {
    panels_ = step_.addConstant(packed_.panels);
    if (format_.segments > 1 || format_.hasBlocks || format_.hasCorrections)
      tables_ = step_.addConstant(packed_.tables);
    sums_ = step_.scratch(plan_.tileRows * sumsRowStride_);
    inputs_ = step_.onStack(llvm::ArrayType::get(step_.getPtrTy(), plan_.tileRows));
    step_.forEachTile([&](Value *position) {
      // Threads that keep their rows from layer to layer read what they wrote themselves.
      Values at = step_.split(position, plan_.isResident ? Shape{rowTiles_, groups_, blocks_}
                                                         : Shape{groups_, blocks_, rowTiles_});
      if (plan_.isResident)
        std::ranges::rotate(at, at.begin() + 1);
      emitTile(at[0], at[1], at[2]);
    });
    double rows = static_cast<double>(rows_.bounds().highest);
    double epilogue = 3. * groups_ * ceilDiv(columns_, lanes_);
    return {groups_ * blocks_ * rowTiles_,
            rows * (plan_.multiplyCycles / view_.problem.rows + epilogue), describe()};
  }

private:
  std::string describe() const {
    return concat(plan_.describe(), format_.hasMultipliers ? ", with multipliers" : "",
                  format_.hasCorrections ? ", with corrections" : "",
                  plan_.spansGroups ? ", across groups" : "");
  }

  void emitTile(Value *group, Value *block, Value *rowTile) {
    Value *firstRow = step_.times(rowTile, plan_.tileRows);
    Value *rows = step_.partOf(rows_, firstRow, plan_.tileRows);
    Value *firstColumn = step_.times(block, plan_.blockColumns);
    Value *firstGroup =
        plan_.spansGroups ? step_.times(block, plan_.blockColumns / plan_.panelColumns) : group;
    for (int i = 0; i < plan_.tileRows; ++i) {
      Value *row = step_.CreateNSWAdd(firstRow, step_.index(i));
      if (!rows_.isConstant())
        row = step_.smaller(row, step_.size(rows_ - 1));
      step_.CreateStore(
          ExprEmitter(step_, {{row, firstGroup}}).address(view_.input.buffer, view_.input.index),
          step_.pointerAt(inputs_, i));
    }

    Value *columns = step_.partOf(columns_, firstColumn, plan_.blockColumns);
    Value *panels =
        step_.advance(panels_, step_.multiplyAdd(group, packed_.groupBytes,
                                                 step_.times(firstColumn, format_.columnBytes())));
    forSmallestFit(step_, tileSizes(rows_, plan_.tileRows), rows,
                   [&](int height) { multiply(height, rowTile, panels, columns); });
    epilogue_.emit(rows, columns, [&](Value *row) {
      return ProductEpilogue::Row{{step_.CreateNSWAdd(firstRow, row), group, firstColumn},
                                  step_.advance(sums_, step_.times(row, sumsRowStride_))};
    });
  }

  /// Each tile of rows fetches its share of the weights that come next, so that weights arrive from
  /// memory at an even rate and not all during a block's first tile.
  void multiply(int height, Value *rowTile, Value *panels, Value *columns) {
    auto share = [&](int64_t bytes) {
      return step_.size(floorDiv(bytes + rowTiles_ - 1, max(rowTiles_, 1)));
    };
    int64_t blockBytes = roundUp(plan_.blockColumns, lanes_) * format_.columnBytes();
    int64_t panelBytes = plan_.panelColumns * format_.columnBytes();
    Value *vectors =
        step_.CreateUDiv(step_.CreateNSWAdd(columns, step_.index(lanes_ - 1)), step_.index(lanes_));
    Value *next = plan_.isResident
                      ? step_.advance(panels, std::ssize(packed_.panels.bytes()))
                      : step_.advance(panels, step_.times(vectors, lanes_ * format_.columnBytes()));
    Value *whole = step_.CreateUDiv(vectors, step_.index(plan_.panelVectors));
    // A taller tile is seldom alone.
    int64_t sharers =
        std::max<int64_t>(rowTiles_.bounds().lowest, height > 2 && !rowTiles_.isConstant() ? 2 : 1);
    int64_t sumsPanelStride = plan_.panelColumns * format_.sumBytes();
    int64_t inputPanelStride =
        plan_.spansGroups ? view_.groupStride * sizeOf(view_.problem.input) : 0;
    auto call = [&](int width, Value *first, Value *count, int64_t twinDistance = 0) {
      Microkernel kernel{format_,         height,           width,   sumsRowStride_,
                         sumsPanelStride, inputPanelStride, sharers, twinDistance};
      Value *ahead = step_.CreateAdd(step_.CreateMul(rowTile, share(blockBytes)),
                                     step_.CreateMul(first, share(panelBytes)));
      kernel.call(step_, {inputs_, step_.advance(panels, step_.times(first, panelBytes)), count,
                          step_.advance(sums_, step_.times(first, sumsPanelStride)), tables_,
                          step_.advance(next, ahead),
                          share(ceilDiv(width * lanes_ * format_.columnBytes(), format_.steps()))});
    };
    Value *done = step_.index(0);
    int64_t twins = plan_.blockColumns / plan_.panelColumns / 2;
    if (twins > 0 && sharers == 1 && height <= plan_.twinRows && !format_.hasCorrections) {
      Value *fits = step_.CreateICmpSGE(whole, step_.index(2 * twins));
      step_.ifThen(fits, [&] { call(plan_.panelVectors, done, step_.index(twins), twins); });
      done = step_.CreateSelect(fits, step_.index(2 * twins), done);
    }
    step_.ifThen(step_.CreateICmpNE(whole, done),
                 [&] { call(plan_.panelVectors, done, step_.CreateNSWSub(whole, done)); });
    if (int rest = static_cast<int>(ceilDiv(columns_, lanes_) % plan_.panelVectors))
      step_.ifThen(step_.CreateICmpNE(step_.times(whole, plan_.panelVectors), vectors),
                   [&] { call(rest, whole, step_.index(1)); });
  }

  StepEmitter &step_;
  const ProductView &view_;
  const ProductPlan &plan_;
  PackedWeights packed_;
  const PanelFormat &format_;
  int lanes_;
  Dim rows_;
  Dim rowTiles_;
  int64_t groups_;
  int64_t columns_;
  int64_t blocks_;
  ProductEpilogue epilogue_;
  int64_t sumsRowStride_;
  Value *panels_ = nullptr;
  Value *tables_ = nullptr;
  Value *sums_ = nullptr;
  Value *inputs_ = nullptr;
};

} // namespace

StepShape emitPackedProduct(StepEmitter &step, const Kernel &kernel) {
  ProductView view(step.target(), step.program(), kernel);
  ProductPlan plan = choosePlan(step.target(), view);
  std::optional<StepShape> winograd = emitWinograd(step, kernel, view.problem, plan.cycles());
  return winograd ? *winograd : PackedProduct(step, view, plan).emit();
}

} // namespace qc::cpu
