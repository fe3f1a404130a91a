// A matrix product whose weights are computed, as in attention. A band of input rows is converted
// into scratch memory, and so is each panel of weights that more than one tile of rows reads. With
// fewer rows the weights are read in place, so a step of decoding never copies its cache.
#include "Steps.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>

namespace qc::cpu {
namespace {

using enum ElemKind;

enum Axis { RowAxis, GroupAxis, ColumnAxis, DepthAxis };

/// A band is long enough to pay for converting the weights, and stays in the second-level cache.
constexpr int64_t maxBandRows = 132;
constexpr int64_t maxBandBytes = 128 << 10;

/// Bytes meet as pairs of words. Wider integers meet in float64, which holds their sums exactly.
ElemKind workingKindOf(const Program &program, const Contraction &contraction) {
  if (contraction.sumKind == Float32)
    return Float32;
  bool isOfBytes = sizeOf(program.buffer(contraction.input.buffer).kind) == 1 &&
                   sizeOf(program.buffer(contraction.weights.buffer).kind) == 1;
  return isOfBytes && contraction.sumKind == Int32 ? Int16 : Float64;
}

class StreamedProduct {
public:
  StreamedProduct(StepEmitter &step, const Kernel &kernel)
      : step_(step), contraction_(std::get<Contraction>(kernel.form)),
        depth_(contraction_.extents[0]), kind_(workingKindOf(step.program(), contraction_)),
        sumKind_(kind_ == Int16 ? Int32 : kind_),
        lanes_(static_cast<int>(vectorBytes() / sizeOf(sumKind_))),
        steps_(ceilDiv(depth_, depthPerStep())),
        rowBytes_(roundUp(steps_.bounds().highest + 1, lanes_) * sizeOf(sumKind_)) {
    ContractionAxes classes(kernel);
    Exprs axes(kernel.rank());
    rows_ = mergeAxes(kernel, classes.rows, RowAxis, axes);
    groups_ = mergeAxes(kernel, classes.groups, GroupAxis, axes);
    columns_ = mergeAxes(kernel, {*classes.column}, ColumnAxis, axes);
    stores_ = withAxes(kernel, axes).stores;
    if (kind_ == Float64)
      stores_ = withFloat64Sum(stores_);
    axes.push_back(Expr::axis(DepthAxis, depth_));
    for (Contraction::Operand *operand : {&contraction_.input, &contraction_.weights})
      operand->index = substituteAxes(operand->index, axes);
    const Contraction::Operand &weights = contraction_.weights;
    hasColumnsLast_ = step.program()
                          .buffer(weights.buffer)
                          .layout.offsetOf(weights.index)
                          .strideAlong(ColumnAxis) == 1;
  }

  StepShape emit() {
    Tiling tiling = chooseTiling(rows_.bounds().highest);
    // Rows that are as many as the keys come from the same sequence, and are seldom just one.
    bool mayDecode = rows_ != 1 && rows_ != depth_ && rows_ != columns_ && hasColumnsLast_;
    Shape tiles = {groups_, ceilDiv(rows_, tiling.bandRows)};
    step_.forEachTile([&](Value *tile) {
      Values at = step_.split(tile, tiles);
      step_.ifAtLeast(
          mayDecode ? rows_ : 2, 2, [&] { return emitBand(tiling, at[0], at[1]), Values(); },
          [&] { return emitBand(chooseTiling(1), at[0], at[1]), Values(); });
    });
    double registers =
        static_cast<double>((groups_ * rows_ * ceilDiv(columns_, lanes_)).bounds().highest);
    return {elementCount(tiles), registers * (steps_.bounds().highest + 4),
            concat("product with computed weights, ", kind_,
                   tiling.convertsWeights ? " panels, " : " in place, ", tiling.tileRows, "x",
                   tiling.vectors * lanes_, " tiles")};
  }

private:
  struct Tiling {
    int64_t tileRows;
    int vectors;
    int64_t bandRows;
    bool convertsWeights;
  };

  int64_t vectorBytes() const { return step_.target().vectorBits() / 8; }
  int depthPerStep() const { return kind_ == Int16 ? 2 : 1; }
  llvm::Type *sumType() { return step_.typeOf(sumKind_, lanes_); }
  Value *plus(Value *value, int64_t more) { return step_.CreateNSWAdd(value, step_.index(more)); }
  Value *entry(Value *start, Value *position, int64_t bytes, int64_t more = 0) {
    return step_.advance(start, step_.multiplyAdd(position, bytes, step_.index(more)));
  }
  void store(Value *value, Value *address) {
    step_.CreateAlignedStore(value, address, llvm::Align(1));
  }

  Tiling chooseTiling(int64_t rows) const {
    constexpr int64_t spareRegisters = 4, mostTileRows = 8;
    int64_t tallest =
        std::min((step_.target().vectorRegisters() - spareRegisters) / 2, mostTileRows);
    int64_t longest = std::clamp(maxBandBytes / rowBytes_, tallest, maxBandRows);
    int64_t band = ceilDiv(rows, ceilDiv(rows, longest));
    int64_t tileRows = ceilDiv(band, ceilDiv(band, tallest));
    // A single row needs more sums in flight, and reads more of each cache line at once.
    int64_t widest = rows <= 2 && columns_.isConstant() ? 4 : 2;
    int vectors = static_cast<int>(std::min(ceilDiv(columns_.bounds().highest, lanes_), widest));
    return {tileRows, vectors, roundUp(band, tileRows), rows > tileRows || !hasColumnsLast_};
  }

  /// `count` neighbouring elements as they multiply. Those past a buffer's end are never used.
  Value *loadCentered(const Contraction::Operand &operand, const Values &axes, int count) {
    return centered(operand, loadCodes(operand, axes, count));
  }

  Value *loadCodes(const Contraction::Operand &operand, const Values &axes, int count) {
    return step_.load(step_.typeOf(step_.program().buffer(operand.buffer).kind, count),
                      ExprEmitter(step_, {axes}).address(operand.buffer, operand.index));
  }

  Value *centered(const Contraction::Operand &operand, Value *codes) {
    if (kind_ == Float32)
      return codes;
    ElemKind integers = kind_ == Int16 ? Int16 : Int32;
    Value *wide = step_.convert(codes, step_.program().buffer(operand.buffer).kind, integers);
    wide = step_.CreateSub(wide, llvm::ConstantInt::getSigned(wide->getType(), operand.offset));
    return step_.CreateBitCast(step_.convert(wide, integers, kind_), sumType());
  }

  void emitBand(const Tiling &tiling, Value *group, Value *band) {
    int64_t columns = int64_t{tiling.vectors} * lanes_;
    int64_t panelRowBytes = tiling.vectors * vectorBytes();
    Value *firstRow = step_.CreateNSWMul(band, step_.index(tiling.bandRows));
    Value *rowCount = step_.partOf(rows_, firstRow, tiling.bandRows);
    Value *tileCount =
        step_.CreateUDiv(plus(rowCount, tiling.tileRows - 1), step_.index(tiling.tileRows));
    Value *inputs = step_.scratch(tiling.bandRows * rowBytes_);
    Value *sums = step_.scratch(tiling.bandRows * panelRowBytes);
    Value *panel = tiling.convertsWeights ? step_.scratch(rowBytes_ * columns) : nullptr;
    // The last tile is filled up with copies of the last row.
    step_.loop(step_.index(0), step_.CreateNSWMul(tileCount, step_.index(tiling.tileRows)),
               [&](Value *row) {
                 convertInput(step_.CreateNSWAdd(firstRow, step_.smaller(row, plus(rowCount, -1))),
                              group, entry(inputs, row, rowBytes_));
               });
    step_.loop(ceilDiv(columns_, columns), [&](Value *position) {
      Value *column = step_.blockStart(position, columns, columns_);
      if (panel)
        convertPanel(tiling, group, column, panel);
      auto weightsAt = [&](Value *depthStep, int vector) {
        if (!panel && vector == 0)
          prefetchRows(group, column, depthStep);
        return panel ? step_.load(sumType(),
                                  entry(panel, depthStep, panelRowBytes, vector * vectorBytes()))
                     : loadWeights(group, plus(column, vector * lanes_), depthStep);
      };
      step_.loop(step_.index(0), tileCount, [&](Value *tile) {
        Values found = sumsOf(tiling, entry(inputs, tile, tiling.tileRows * rowBytes_), weightsAt);
        for (int64_t i = 0; i < std::ssize(found); ++i)
          store(found[i], entry(sums, tile, tiling.tileRows * panelRowBytes, i * vectorBytes()));
      });
      step_.loop(step_.index(0), rowCount, [&](Value *row) {
        emitEpilogue({step_.CreateNSWAdd(firstRow, row), group, column}, columns,
                     entry(sums, row, panelRowBytes));
      });
    });
  }

  /// A zero after the row cancels the second half of an odd last step.
  void convertInput(Value *row, Value *group, Value *to) {
    int count = lanes_ * depthPerStep();
    step_.loop(ceilDiv(depth_, count), [&](Value *vector) {
      Values axes = {row, group, nullptr, step_.CreateNSWMul(vector, step_.index(count))};
      store(loadCentered(contraction_.input, axes, count), entry(to, vector, vectorBytes()));
    });
    if (!isMultiple(depth_, depthPerStep()))
      store(step_.getInt16(0), entry(to, step_.size(depth_), sizeOf(Int16)));
  }

  /// One step of one register, from weights with their columns last.
  Value *loadWeights(Value *group, Value *column, Value *depthStep) {
    const Contraction::Operand &weights = contraction_.weights;
    Values axes = {nullptr, group, column,
                   step_.CreateNSWMul(depthStep, step_.index(depthPerStep()))};
    Value *codes = loadCodes(weights, axes, lanes_);
    if (depthPerStep() == 1)
      return centered(weights, codes);
    axes[DepthAxis] = plus(axes[DepthAxis], 1);
    if (!isMultiple(depth_, 2))
      axes[DepthAxis] = step_.smaller(axes[DepthAxis], step_.size(depth_ - 1));
    return centered(weights, step_.CreateShuffleVector(codes, loadCodes(weights, axes, lanes_),
                                                       llvm::createInterleaveMask(lanes_, 2)));
  }

  /// Long rows of weights are too many streams for the processor to follow by itself.
  void prefetchRows(Value *group, Value *column, Value *depthStep) {
    constexpr int64_t aheadBytes = 128, longRow = 512;
    for (int i = 0; i < depthPerStep() && columns_.bounds().highest >= longRow; ++i) {
      Values axes = {nullptr, group, column,
                     step_.multiplyAdd(depthStep, depthPerStep(), step_.index(i))};
      step_.prefetch(
          step_.advance(ExprEmitter(step_, {axes})
                            .address(contraction_.weights.buffer, contraction_.weights.index),
                        aheadBytes));
    }
  }

  void convertPanel(const Tiling &tiling, Value *group, Value *firstColumn, Value *panel) {
    int64_t panelRowBytes = tiling.vectors * vectorBytes();
    step_.loop(tiling.vectors, [&](Value *vector) {
      Value *column = step_.multiplyAdd(vector, lanes_, firstColumn);
      Value *to = entry(panel, vector, vectorBytes());
      if (hasColumnsLast_) {
        step_.loop(steps_, [&](Value *at) {
          store(loadWeights(group, column, at), entry(to, at, panelRowBytes));
        });
        return;
      }
      step_.loop(ceilDiv(steps_, lanes_), [&](Value *square) {
        Values turned =
            transposed(step_, loadColumns(group, column, square, tiling.vectors * lanes_));
        for (int i = 0; i < lanes_; ++i)
          store(turned[i], entry(to, square, lanes_ * panelRowBytes, i * panelRowBytes));
      });
    });
  }

  /// A register of steps for each of a register's columns, from weights with their depth last.
  Values loadColumns(Value *group, Value *first, Value *square, int64_t panelColumns) {
    int count = lanes_ * depthPerStep();
    Values columns;
    for (int i = 0; i < lanes_; ++i) {
      Value *column = plus(first, i);
      if (columns_.bounds().lowest < panelColumns)
        column = step_.smaller(column, step_.size(columns_ - 1));
      columns.push_back(loadCentered(
          contraction_.weights,
          {nullptr, group, column, step_.CreateNSWMul(square, step_.index(count))}, count));
    }
    return columns;
  }

  Values sumsOf(const Tiling &tiling, Value *inputs,
                const std::function<Value *(Value *, int)> &weightsAt) {
    Values zeros(tiling.tileRows * tiling.vectors, llvm::Constant::getNullValue(sumType()));
    return step_.loop(steps_, zeros, [&](Value *depthStep, Values sums) {
      Values weights;
      for (int vector = 0; vector < tiling.vectors; ++vector)
        weights.push_back(weightsAt(depthStep, vector));
      for (int64_t row = 0; row < tiling.tileRows; ++row) {
        Value *x = step_.CreateVectorSplat(
            lanes_, step_.load(step_.typeOf(sumKind_),
                               entry(inputs, depthStep, sizeOf(sumKind_), row * rowBytes_)));
        std::span<Value *> own = std::span(sums).subspan(row * tiling.vectors, tiling.vectors);
        for (int vector = 0; vector < tiling.vectors; ++vector)
          own[vector] = addProduct(own[vector], x, weights[vector]);
        std::ranges::copy(emitFence(step_, step_.target(), own), own.begin());
      }
      return sums;
    });
  }

  Value *addProduct(Value *sum, Value *x, Value *weights) {
    return kind_ == Int16 ? step_.primitive(Primitive::DotWords, {sum, x, weights})
                          : step_.addProduct(sum, x, weights);
  }

  /// One row of a panel. It goes in powers of two, the widths for which LLVM narrows and stores
  /// well, or a few columns at a time in a run that has fewer columns than a panel.
  void emitEpilogue(const Values &axes, int64_t panelColumns, Value *sums) {
    auto pointsAt = [&](Value *column, int lanes) {
      return VectorPoints{
          {axes[RowAxis], axes[GroupAxis], step_.CreateNSWAdd(axes[ColumnAxis], column)},
          ColumnAxis,
          lanes,
          step_.load(step_.typeOf(sumKind_, lanes), entry(sums, column, sizeOf(sumKind_))),
          isMultiple(columns_, lanes) && panelColumns % lanes == 0};
    };
    constexpr int fewLanes = 4;
    auto emitNarrow = [&](int lanes) {
      step_.loop(ceilDiv(columns_, lanes), [&](Value *vector) {
        ExprEmitter(step_, pointsAt(step_.blockStart(vector, lanes, columns_), lanes))
            .emitStores(stores_);
      });
      return Values();
    };
    int64_t count = std::min(panelColumns, columns_.bounds().highest);
    int64_t widest =
        isContiguous(step_.program(), {.stores = stores_}, ColumnAxis) ? count : lanes_;
    step_.ifAtLeast(
        columns_, count,
        [&] {
          std::vector<VectorPoints> vectors;
          for (int64_t done = 0; done < count; done += vectors.back().lanes)
            vectors.push_back(pointsAt(step_.index(done), static_cast<int>(std::bit_floor<uint64_t>(
                                                              std::min(count - done, widest)))));
          return emitStoresAt(step_, vectors, stores_), Values();
        },
        [&] {
          return step_.ifAtLeast(
              columns_, fewLanes, [&] { return emitNarrow(fewLanes); },
              [&] { return emitNarrow(1); });
        });
  }

  StepEmitter &step_;
  Contraction contraction_; // Its operands are over Axis.
  Dim depth_;
  ElemKind kind_;
  ElemKind sumKind_;
  int lanes_;
  Dim steps_;
  int64_t rowBytes_; // Of a converted row of input.
  Dim rows_, groups_, columns_;
  std::vector<Store> stores_;
  bool hasColumnsLast_;
};

} // namespace

StepShape emitStreamedProduct(StepEmitter &step, const Kernel &kernel) {
  return StreamedProduct(step, kernel).emit();
}

} // namespace qc::cpu
