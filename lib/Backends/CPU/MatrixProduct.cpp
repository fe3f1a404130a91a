// Emits a contraction as a register-tiled matrix product, by its MatrixPlan.
#include "ExprEmitter.h"
#include "MatrixPlan.h"
#include "Steps.h"

#include <bit>

namespace qc::cpu {
namespace {

enum Axis { RowAxis, GroupAxis, ColumnAxis };

int64_t tune(const char *name, int64_t fallback) {
  const char *v = std::getenv(name);
  return v ? std::atol(v) : fallback;
}

class MatrixEmitter {
public:
  MatrixEmitter(StepEmitter &step, const Kernel &kernel)
      : step_(step), plan_(planMatrixProduct(step.target(), step.program(), kernel)),
        lanes_(step.target().lanes()), input_(std::get<Contraction>(kernel.form).input),
        sumType_(step.typeOf(std::get<Contraction>(kernel.form).sumKind, lanes_)) {
    ContractionAxes classes(kernel);
    Exprs axes(kernel.rank() + kernel.reducedExtents().size());
    rows_ = mergeAxes(kernel, classes.rows, RowAxis, axes);
    groups_ = mergeAxes(kernel, classes.groups, GroupAxis, axes);
    columns_ = mergeAxes(kernel, classes.column ? std::vector{*classes.column} : std::vector<int>(),
                         ColumnAxis, axes);
    stores_ = withAxes(kernel, axes).stores;
    input_.index = substituteAxes(input_.index, axes);
    rowTiles_ = ceilDiv(rows_, plan_.tileRows);
    blocks_ = ceilDiv(plan_.panelCount, plan_.panelsPerBlock);
  }

  /// A tile is one block of panels by one tile of rows. Neighbouring tiles share their weights.
  StepShape emit() {
    weights_ = step_.addConstant(plan_.packed);
    if (plan_.segmentStarts.size() > 1)
      segmentTable_ =
          step_.addConstant(Tensor::of({std::ssize(plan_.segmentStarts)}, plan_.segmentStarts));
    step_.forEachTile([&](Value *tile) {
      Value *block = step_.CreateUDiv(tile, step_.index(rowTiles_));
      emitTile(step_.CreateUDiv(block, step_.index(blocks_)),
               step_.CreateURem(block, step_.index(blocks_)),
               step_.CreateURem(tile, step_.index(rowTiles_)));
    });
    double registers = static_cast<double>(groups_) * rows_ * plan_.panelCount * plan_.panelVectors;
    return {groups_ * blocks_ * rowTiles_, registers * (stepCount() + 4)};
  }

private:
  int64_t stepCount() const { return plan_.stepsPerSegment * std::ssize(plan_.segmentStarts); }
  int64_t vectorBytes() const { return lanes_ * sizeOf(ElemKind::Int32); }
  int64_t stepWeightBytes() const {
    return plan_.panelVectors * plan_.weightParts() * vectorBytes();
  }

  void emitTile(Value *group, Value *block, Value *rowTile) {
    Value *firstRow = step_.blockStart(rowTile, plan_.tileRows, rows_);
    Values rows;
    Values inputs;
    for (int i = 0; i < plan_.tileRows; ++i) {
      rows.push_back(step_.CreateNSWAdd(firstRow, step_.index(i)));
      inputs.push_back(
          ExprEmitter(step_, {{rows.back(), group}}).address(input_.buffer, input_.index));
    }
    Value *first = step_.CreateNSWMul(block, step_.index(plan_.panelsPerBlock));
    Value *end = step_.CreateBinaryIntrinsic(
        llvm::Intrinsic::smin, step_.CreateNSWAdd(first, step_.index(plan_.panelsPerBlock)),
        step_.index(plan_.panelCount));
    step_.loop(first, end, [&](Value *panel) {
      Value *position = step_.multiplyAdd(group, plan_.panelCount, panel);
      Value *weights =
          step_.advance(weights_, step_.CreateNSWMul(position, step_.index(plan_.panelBytes)));
      // Each tile of rows fetches its share of the same panel in the next block.
      prefetchRate_ = ceilDiv(stepWeightBytes(), rowTiles_);
      prefetch_ = step_.advance(
          weights, step_.multiplyAdd(rowTile, ceilDiv(plan_.panelBytes, rowTiles_),
                                     step_.index(plan_.panelsPerBlock * plan_.panelBytes)));
      Values sums = emitSums(inputs, weights);
      Value *column = step_.blockStart(panel, plan_.panelColumns, columns_);
      for (int i = 0; i < plan_.tileRows; ++i) {
        auto own = sums.begin() + i * plan_.panelVectors;
        emitEpilogue({rows[i], group, column}, step_.joinLanes({own, own + plan_.panelVectors}));
      }
    });
  }

  /// The sums of one tile, a row after the other.
  Values emitSums(const Values &inputs, Value *panel) {
    Values sums;
    for (int i = 0; i < plan_.tileRows * plan_.panelVectors; ++i)
      sums.push_back(plan_.method == DotMethod::Floats || input_.offset == 0
                         ? llvm::Constant::getNullValue(sumType_)
                         : loadWeights(panel, i % plan_.panelVectors));
    Value *weights = step_.advance(panel, plan_.panelVectors * vectorBytes());
    int64_t unroll = std::min(tune("QC_UNROLL", 2), plan_.stepsPerSegment);
    return step_.loop(std::ssize(plan_.segmentStarts), sums, [&](Value *segment, Values carried) {
      Value *start = segmentTable_ ? step_.loadEntry(segmentTable_, segment)
                                   : step_.index(plan_.segmentStarts[0]);
      auto emitSteps = [&](Value *first, int64_t count, Values soFar) {
        Value *overall = step_.multiplyAdd(segment, plan_.stepsPerSegment, first);
        if (tune("QC_PF", 1) && count > 0 && rowTiles_ > 1)
          step_.CreateIntrinsic(
              llvm::Intrinsic::prefetch, {step_.getPtrTy()},
              {step_.advance(prefetch_, step_.CreateNSWMul(overall, step_.index(prefetchRate_))),
               step_.getInt32(0), step_.getInt32(tune("QC_PF", 2)), step_.getInt32(1)});
        Value *offset = step_.multiplyAdd(first, MatrixPlan::stepBytes, start);
        Value *from =
            step_.advance(weights, step_.CreateNSWMul(overall, step_.index(stepWeightBytes())));
        for (int64_t i = 0; i < count; ++i)
          emitStep(soFar, inputs,
                   step_.CreateNSWAdd(offset, step_.index(i * MatrixPlan::stepBytes)),
                   step_.advance(from, i * stepWeightBytes()));
        return soFar;
      };
      int64_t rounds = plan_.stepsPerSegment / unroll;
      carried = step_.loop(rounds, carried, [&](Value *round, const Values &soFar) {
        return emitSteps(step_.CreateNSWMul(round, step_.index(unroll)), unroll, soFar);
      });
      return emitSteps(step_.index(rounds * unroll), plan_.stepsPerSegment % unroll, carried);
    });
  }

  Value *loadWeights(Value *from, int position) {
    return step_.load(sumType_, step_.advance(from, position * vectorBytes()));
  }

  void emitStep(Values &sums, const Values &inputs, Value *offset, Value *from) {
    Values weights;
    for (int i = 0; i < plan_.panelVectors * plan_.weightParts(); ++i)
      weights.push_back(loadWeights(from, i));
    Value **sum = sums.data();
    for (Value *input : inputs) {
      Value *x = step_.CreateVectorSplat(
          lanes_, step_.load(sumType_->getScalarType(), step_.advance(input, offset)));
      for (int vector = 0; vector < plan_.panelVectors; ++vector, ++sum)
        *sum = addProducts(*sum, x, weights, vector);
    }
  }

  Value *addProducts(Value *sum, Value *x, const Values &weights, int vector) {
    auto words = [&](uint16_t word) { return llvm::ConstantInt::get(sumType_, word * 0x10001U); };
    switch (plan_.method) {
    case DotMethod::Floats:
      return step_.addProduct(sum, x, weights[vector]);
    case DotMethod::Bytes:
      return step_.primitive(Primitive::DotBytes, {sum, x, weights[vector]});
    case DotMethod::BytePairs:
      return step_.primitive(
          Primitive::DotWords,
          {sum, step_.primitive(Primitive::MultiplyBytePairs, {x, weights[vector]}), words(1)});
    case DotMethod::Words:
      break;
    }
    Value *even = step_.CreateAnd(x, words(0xff));
    Value *odd = step_.CreateBitCast(
        step_.CreateLShr(step_.CreateBitCast(x, step_.typeOf(ElemKind::Int16, 2 * lanes_)), 8),
        sumType_);
    sum = step_.primitive(Primitive::DotWords, {sum, even, weights[vector]});
    return step_.primitive(Primitive::DotWords, {sum, odd, weights[plan_.panelVectors + vector]});
  }

  /// Works in powers of two, the widths for which LLVM narrows and stores well.
  void emitEpilogue(const Values &axes, Value *sums) {
    int count = static_cast<int>(std::min(plan_.panelColumns, columns_));
    for (int first = 0; first < count;) {
      int lanes = std::min<int>(std::bit_floor<unsigned>(count - first), 4 * lanes_);
      VectorPoints points{axes, ColumnAxis, lanes, step_.lanesOf(sums, first, lanes)};
      points.axes[ColumnAxis] = step_.CreateNSWAdd(axes[ColumnAxis], step_.index(first));
      ExprEmitter(step_, points).emitStores(stores_);
      first += lanes;
    }
  }

  StepEmitter &step_;
  MatrixPlan plan_;
  int lanes_;
  Contraction::Operand input_;
  llvm::Type *sumType_;
  std::vector<Store> stores_;
  int64_t rows_, groups_, columns_, rowTiles_, blocks_, prefetchRate_ = 0;
  Value *weights_ = nullptr;
  Value *segmentTable_ = nullptr;
  Value *prefetch_ = nullptr;
};

} // namespace

bool canPackWeights(const Program &program, const Contraction &contraction) {
  const Buffer &weights = program.buffer(contraction.weights.buffer);
  if (!weights.contents || contraction.sumKind == ElemKind::Int64)
    return false;
  if (contraction.sumKind == ElemKind::Float32)
    return true;
  if (program.buffer(contraction.input.buffer).kind != ElemKind::UInt8)
    return false;
  return sizeOf(weights.kind) == 1 ||
         std::ranges::all_of(weights.contents->toVector<int32_t>(), [&](int32_t code) {
           return std::abs(code - contraction.weights.offset) <= INT16_MAX;
         });
}

StepShape emitMatrixProduct(StepEmitter &step, const Kernel &kernel) {
  return MatrixEmitter(step, kernel).emit();
}

} // namespace qc::cpu
