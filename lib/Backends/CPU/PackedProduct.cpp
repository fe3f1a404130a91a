// The inner loops of a matrix product with constant weights.
#include "MatrixEmitter.h"
#include "PackedWeights.h"
#include "Steps.h"

namespace qc::cpu {
namespace {

/// More makes LLVM spill sums, and gains nothing. It is also what one byte of nibbles holds.
constexpr int64_t stepsPerRound = 2;

class PackedProduct {
public:
  using Tile = MatrixEmitter::Tile;

  PackedProduct(StepEmitter &step, const Kernel &kernel)
      : step_(step), matrix_(step, kernel), contraction_(std::get<Contraction>(kernel.form)),
        packed_(packWeights(step.target(), step.program(), kernel)), tiling_(packed_.tiling),
        lanes_(step.target().lanes()), segments_(std::ssize(packed_.segmentStarts)) {}

  StepShape emit() {
    data_ = step_.addConstant(packed_.data);
    if (segments_ > 1)
      segmentTable_ = step_.addConstant(Tensor::of({segments_}, packed_.segmentStarts));
    return matrix_.emit(tiling_, packed_.stepsPerSegment * segments_, [&](const Tile &tile) {
      Value *position = step_.multiplyAdd(
          tile.group, ceilDiv(matrix_.columns().value(), tiling_.panelColumns), tile.panel);
      panel_ = step_.advance(data_, step_.CreateNSWMul(position, step_.index(packed_.panelBytes)));
      return packed_.hasBlocks ? sumBlocks(tile) : sumSegments(tile);
    });
  }

private:
  /// Row `row` of the panel, once for each row of the tile if `forEachRow`.
  Values loadRow(ElemKind kind, Value *row, bool forEachRow = false) {
    Value *from = step_.advance(panel_, step_.CreateNSWMul(row, step_.index(packed_.rowBytes())));
    Values vectors;
    for (int i = 0; i < tiling_.panelVectors * (forEachRow ? tiling_.tileRows : 1); ++i)
      vectors.push_back(
          step_.load(step_.typeOf(kind, lanes_),
                     step_.advance(from, i % tiling_.panelVectors * lanes_ * stepBytes)));
    return vectors;
  }

  Values zeros(ElemKind kind) {
    return Values(tiling_.tileRows * tiling_.panelVectors,
                  llvm::Constant::getNullValue(step_.typeOf(kind, lanes_)));
  }

  Values startingSums(Value *row) {
    return contraction_.input.offset == 0 ? zeros(contraction_.sumKind)
                                          : loadRow(contraction_.sumKind, row, true);
  }

  Value *plus(Value *value, int64_t more) { return step_.CreateNSWAdd(value, step_.index(more)); }

  Values sumSegments(const Tile &tile) {
    return step_.loop(
        segments_, startingSums(step_.index(0)), [&](Value *segment, const Values &sums) {
          return addSegment(
              tile, sums, segment,
              step_.multiplyAdd(segment, packed_.rowsFor(packed_.stepsPerSegment), step_.index(1)));
        });
  }

  Values sumBlocks(const Tile &tile) {
    int64_t stepRows = packed_.rowsFor(packed_.stepsPerSegment);
    return step_.loop(segments_, zeros(ElemKind::Float32), [&](Value *block, Values totals) {
      Value *row = step_.CreateNSWMul(block, step_.index(stepRows + 2));
      Values sums = addSegment(tile, startingSums(row), block, plus(row, 1));
      Values scales = loadRow(ElemKind::Float32, plus(row, stepRows + 1), true);
      for (size_t i = 0; i < totals.size(); ++i)
        totals[i] = step_.addProduct(totals[i], step_.CreateSIToFP(sums[i], totals[i]->getType()),
                                     scales[i]);
      return totals;
    });
  }

  Values addSegment(const Tile &tile, const Values &sums, Value *segment, Value *firstRow) {
    Value *start = segmentTable_ ? step_.loadEntry(segmentTable_, segment)
                                 : step_.index(packed_.segmentStarts[0]);
    auto addRound = [&](Value *round, Values soFar, int64_t steps) {
      Value *row = step_.multiplyAdd(round, packed_.rowsFor(stepsPerRound), firstRow);
      Value *offset = step_.multiplyAdd(round, stepsPerRound * stepBytes, start);
      if (steps > 0)
        prefetchNextBlock(tile, row);
      for (int64_t i = 0; i < steps; ++i)
        matrix_.addStep(packed_.method, soFar, tile, plus(offset, i * stepBytes),
                        weightsOf(row, i));
      return soFar;
    };
    int64_t rounds = packed_.stepsPerSegment / stepsPerRound;
    Values result = step_.loop(rounds, sums, [&](Value *round, const Values &soFar) {
      return addRound(round, soFar, stepsPerRound);
    });
    return addRound(step_.index(rounds), result, packed_.stepsPerSegment % stepsPerRound);
  }

  /// For step `position` of the round that starts at `row`.
  Values weightsOf(Value *row, int64_t position) {
    Values weights;
    int parts = weightParts(packed_.method);
    for (int part = 0; part < parts; ++part)
      std::ranges::copy(loadRow(contraction_.sumKind,
                                plus(row, packed_.hasNibbles ? 0 : position * parts + part)),
                        std::back_inserter(weights));
    if (!packed_.hasNibbles)
      return weights;
    llvm::Type *bytes = step_.typeOf(ElemKind::Int8, lanes_ * stepBytes);
    for (Value *&vector : weights) {
      Value *nibbles = step_.CreateAnd(step_.CreateLShr(vector, 4 * position), 0x0f0f0f0f);
      Value *centered =
          step_.CreateSub(step_.CreateBitCast(nibbles, bytes), llvm::ConstantInt::get(bytes, 8));
      vector = step_.CreateBitCast(centered, vector->getType());
    }
    return weights;
  }

  /// Each tile of rows fetches its share of the same panel in the next block, so that weights
  /// arrive from memory at an even rate and not all during a block's first tile.
  void prefetchNextBlock(const Tile &tile, Value *row) {
    Dim rowTiles = ceilDiv(matrix_.rows(), tiling_.tileRows);
    if (rowTiles == 1)
      return;
    auto share = [&](int64_t bytes) {
      return step_.size(floorDiv(bytes + rowTiles - 1, max(rowTiles, 1)));
    };
    Value *ahead = step_.CreateAdd(step_.CreateMul(tile.rowTile, share(packed_.panelBytes)),
                                   step_.CreateMul(row, share(packed_.rowBytes())));
    Value *address =
        step_.advance(panel_, plus(ahead, tiling_.panelsPerBlock * packed_.panelBytes));
    constexpr int toSecondLevel = 2;
    step_.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {step_.getPtrTy()},
        {address, step_.getInt32(0), step_.getInt32(toSecondLevel), step_.getInt32(1)});
  }

  StepEmitter &step_;
  MatrixEmitter matrix_;
  const Contraction &contraction_;
  PackedWeights packed_;
  MatrixTiling tiling_;
  int lanes_;
  int64_t segments_;
  Value *data_ = nullptr;
  Value *segmentTable_ = nullptr;
  Value *panel_ = nullptr;
};

} // namespace

StepShape emitPackedProduct(StepEmitter &step, const Kernel &kernel) {
  return PackedProduct(step, kernel).emit();
}

} // namespace qc::cpu
