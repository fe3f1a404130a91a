// A matrix product whose weights are computed, as in attention. A band of input rows is converted
// into scratch memory, and so is each panel of weights that more than one tile of rows reads. With
// fewer rows the weights are read in place, so a step of decoding never copies its cache.
#include "Steps.h"
#include "StreamedOperands.h"

#include <bit>

namespace qc::cpu {
namespace {

using enum ElemKind;
using enum StreamedView::Axis;

/// A band is long enough to pay for converting the weights, and stays in the second-level cache.
constexpr int64_t maxBandRows = 264;
constexpr int64_t maxBandBytes = 128 << 10;

int64_t tallestTile(const Target &target) {
  constexpr int64_t spareRegisters = 4, mostTileRows = 8;
  return std::clamp<int64_t>((target.vectorRegisters() - spareRegisters) / 2, 1, mostTileRows);
}

/// The loops over one band of up to `rows` rows.
class Band {
public:
  Band(StepEmitter &step, const StreamedView &view, int64_t rows)
      : step_(step), view_(view),
        hasPanels_(rows > tallestTile(step.target()) || !view.hasColumnsLast),
        operands_(step, view, hasPanels_),
        resultKind_(operands_.stepsPerRun() ? Float64 : operands_.sumKind()),
        stores_(resultKind_ == Float64 ? withFloat64Sum(view.stores) : view.stores) {
    int64_t tallest = tallestTile(step.target());
    int64_t longest = std::clamp(maxBandBytes / operands_.rowBytes(), tallest, maxBandRows);
    int64_t band = ceilDiv(rows, ceilDiv(rows, longest));
    tileRows_ = ceilDiv(band, ceilDiv(band, tallest));
    rows_ = roundUp(band, tileRows_);
    // A single row needs more sums in flight, and reads more of each cache line at once.
    int64_t widest = rows <= 2 && view.columns.isConstant() ? 4 : 2;
    vectors_ = static_cast<int>(
        std::min(ceilDiv(view.columns.bounds().highest, operands_.lanes()), widest));
  }

  StepShape shape() const {
    Dim registers = view_.groups * view_.rows * ceilDiv(view_.columns, operands_.lanes());
    return {view_.groups * count(),
            static_cast<double>(registers.bounds().highest) *
                static_cast<double>(operands_.steps().bounds().highest + 4),
            concat("product with computed weights, ", operands_.kind(),
                   hasPanels_ ? " panels, " : " in place, ", tileRows_, "x", panelColumns(),
                   " tiles")};
  }

  Dim count() const { return ceilDiv(view_.rows, rows_); }

  void emit(Value *group, Value *band) {
    group_ = group;
    firstRow_ = step_.times(band, rows_);
    rowCount_ = step_.partOf(view_.rows, firstRow_, rows_);
    Value *tileCount =
        step_.CreateUDiv(step_.plus(rowCount_, tileRows_ - 1), step_.index(tileRows_));
    if (hasPanels_)
      panel_ = step_.scratch(operands_.rowBytes() * panelColumns());
    if (!operands_.takesInputAsItIs())
      convertInputs(tileCount);
    step_.loop(ceilDiv(view_.columns, panelColumns()), [&](Value *position) {
      column_ = step_.blockStart(position, panelColumns(), view_.columns);
      Values starts = hasPanels_ ? operands_.convertPanel(group, column_, vectors_, panel_)
                                 : Values(vectors_, zeroOf(operands_.sumType()));
      step_.loop(step_.index(0), tileCount, [&](Value *tile) {
        Value *row = step_.times(tile, tileRows_);
        finishTile(row, sumsOf(row, starts));
      });
    });
  }

private:
  static Value *zeroOf(llvm::Type *type) { return llvm::Constant::getNullValue(type); }
  int64_t panelColumns() const { return int64_t{vectors_} * operands_.lanes(); }
  Value *entry(Value *start, Value *position, int64_t bytes, int64_t more = 0) {
    return step_.advance(start, step_.multiplyAdd(position, bytes, step_.index(more)));
  }

  /// The last tile is filled up with the last row.
  Value *wholeRow(Value *row) {
    return step_.CreateNSWAdd(firstRow_, step_.smaller(row, step_.plus(rowCount_, -1)));
  }

  void convertInputs(Value *tileCount) {
    inputs_ = step_.scratch(rows_ * operands_.rowBytes());
    step_.loop(step_.index(0), step_.times(tileCount, tileRows_), [&](Value *row) {
      operands_.convertInput(wholeRow(row), group_, entry(inputs_, row, operands_.rowBytes()));
    });
  }

  Values sumsOf(Value *firstRow, const Values &columnStarts) {
    Values rows, starts;
    for (int64_t i = 0; i < tileRows_; ++i) {
      rows.push_back(inputs_
                         ? entry(inputs_, firstRow, operands_.rowBytes(), i * operands_.rowBytes())
                         : operands_.inputAddress(wholeRow(step_.plus(firstRow, i)), group_));
      for (Value *start : columnStarts)
        starts.push_back(operands_.startFor(rows.back(), start));
    }
    std::optional<int64_t> run = operands_.stepsPerRun();
    if (run)
      return sumInRuns(rows, starts, *run);
    return step_.loop(operands_.steps(), starts, adderOf(rows));
  }

  Values sumInRuns(const Values &rows, const Values &zeros, int64_t run) {
    llvm::Type *wide = step_.typeOf(Float64, operands_.lanes());
    auto addRun = [&](Value *position, Values totals) {
      Value *first = step_.times(position, run);
      Value *end = step_.smaller(step_.plus(first, run), step_.size(operands_.steps()));
      Values sums = step_.loop(first, end, zeros, adderOf(rows));
      for (size_t i = 0; i < sums.size(); ++i)
        totals[i] = step_.CreateFAdd(totals[i], step_.CreateSIToFP(sums[i], wide));
      return totals;
    };
    return step_.loop(ceilDiv(operands_.steps(), run), Values(zeros.size(), zeroOf(wide)), addRun);
  }

  Value *weightsAt(Value *depthStep, int vector) {
    int64_t bytes = operands_.vectorBytes();
    if (hasPanels_)
      return step_.load(operands_.sumType(),
                        entry(panel_, depthStep, vectors_ * bytes, vector * bytes));
    if (vector == 0)
      operands_.prefetchWeights(group_, column_, depthStep);
    return operands_.loadWeights(group_, step_.plus(column_, int64_t{vector} * operands_.lanes()),
                                 depthStep);
  }

  /// The body of a loop over steps. Fences keep it to the registers that there are.
  StepEmitter::LoopBody adderOf(const Values &rows) {
    return [this, rows](Value *depthStep, Values sums) {
      Values weights(vectors_);
      for (int vector = 0; vector < vectors_; ++vector)
        weights[vector] = weightsAt(depthStep, vector);
      ElemKind lane = operands_.sumKind();
      for (int64_t row = 0; row < tileRows_; ++row) {
        Value *x = step_.CreateVectorSplat(
            operands_.lanes(),
            step_.load(step_.typeOf(lane), entry(rows[row], depthStep, sizeOf(lane))));
        std::span<Value *> own = std::span(sums).subspan(row * vectors_, vectors_);
        for (int vector = 0; vector < vectors_; ++vector)
          own[vector] = operands_.addProduct(own[vector], x, weights[vector]);
        std::ranges::copy(emitFence(step_, step_.target(), own), own.begin());
      }
      return sums;
    };
  }

  /// Straight from the registers, so that the stores drain while the next tile multiplies.
  void finishTile(Value *firstRow, const Values &sums) {
    int64_t count = std::min(panelColumns(), view_.columns.bounds().highest);
    int64_t widest =
        isContiguous(step_.program(), {.stores = stores_}, ColumnAxis) ? count : operands_.lanes();
    auto finishWhole = [&] {
      std::vector<VectorPoints> vectors;
      for (int64_t i = 0; i < tileRows_; ++i) {
        Value *row = wholeRow(step_.plus(firstRow, i));
        Value *all = step_.joinLanes({&sums[i * vectors_], &sums[i * vectors_] + vectors_});
        // Powers of two are the widths for which LLVM narrows and stores well.
        for (int done = 0, lanes = 0; done < count; done += lanes) {
          lanes = static_cast<int>(std::bit_floor<uint64_t>(std::min(count - done, widest)));
          vectors.push_back(
              pointsAt(row, step_.index(done), lanes, step_.lanesOf(all, done, lanes)));
        }
      }
      return emitStoresAt(step_, vectors, stores_), Values();
    };
    step_.ifAtLeast(view_.columns, count, finishWhole,
                    [&] { return finishNarrowTile(firstRow, sums), Values(); });
  }

  /// A few columns at a time, in a run that has fewer columns than a panel.
  void finishNarrowTile(Value *firstRow, const Values &sums) {
    constexpr int fewLanes = 4;
    int64_t element = sizeOf(resultKind_);
    Value *kept = step_.scratch(tileRows_ * panelColumns() * element);
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      step_.CreateAlignedStore(sums[i], step_.advance(kept, i * operands_.lanes() * element),
                               llvm::Align(1));
    auto finishBy = [&](int lanes) {
      step_.loop(tileRows_, [&](Value *i) {
        step_.loop(ceilDiv(view_.columns, lanes), [&](Value *vector) {
          Value *column = step_.blockStart(vector, lanes, view_.columns);
          Value *sum =
              step_.load(step_.typeOf(resultKind_, lanes),
                         entry(kept, step_.multiplyAdd(i, panelColumns(), column), element));
          ExprEmitter(step_,
                      pointsAt(wholeRow(step_.CreateNSWAdd(firstRow, i)), column, lanes, sum))
              .emitStores(stores_);
        });
      });
      return Values();
    };
    step_.ifAtLeast(
        view_.columns, fewLanes, [&] { return finishBy(fewLanes); }, [&] { return finishBy(1); });
  }

  /// `column` counts from the panel's first.
  VectorPoints pointsAt(Value *row, Value *column, int lanes, Value *sums) {
    return {{row, group_, step_.CreateNSWAdd(column_, column)},
            ColumnAxis,
            lanes,
            sums,
            isMultiple(view_.columns, lanes) && panelColumns() % lanes == 0};
  }

  StepEmitter &step_;
  const StreamedView &view_;
  bool hasPanels_;
  StreamedOperands operands_;
  ElemKind resultKind_; // Of the complete sums.
  std::vector<Store> stores_;
  int64_t rows_;
  int64_t tileRows_;
  int vectors_;

  Value *group_ = nullptr;
  Value *firstRow_ = nullptr;
  Value *rowCount_ = nullptr;
  Value *column_ = nullptr; // The present panel's first.
  Value *inputs_ = nullptr; // Null where the input is read as it is.
  Value *panel_ = nullptr;
};

} // namespace

StepShape emitStreamedProduct(StepEmitter &step, const Kernel &kernel) {
  StreamedView view(step.program(), kernel);
  Band band(step, view, view.rows.bounds().highest);
  // Rows that are as many as the keys come from the same sequence, and are seldom just one.
  bool mayDecode =
      view.rows != 1 && view.rows != view.depth && view.rows != view.columns && view.hasColumnsLast;
  step.forEachTile([&](Value *tile) {
    Values at = step.split(tile, {view.groups, band.count()});
    step.ifAtLeast(
        mayDecode ? view.rows : 2, 2, [&] { return band.emit(at[0], at[1]), Values(); },
        [&] { return Band(step, view, 1).emit(at[0], at[1]), Values(); });
  });
  return band.shape();
}

} // namespace qc::cpu
