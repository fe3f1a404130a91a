// The inner loop of a matrix product whose weights are computed, as in attention. They are read in
// place, so a cache of keys or values is never copied. Integers meet in 16 bits: the input is
// widened already, and two rows of weights are interleaved on the way to their register.
#include "MatrixEmitter.h"
#include "Steps.h"
#include "WeightMatrix.h"

#include <llvm/Analysis/VectorUtils.h>

namespace qc::cpu {
namespace {

class StreamedProduct {
public:
  using Tile = MatrixEmitter::Tile;

  StreamedProduct(StepEmitter &step, const Kernel &kernel)
      : step_(step), matrix_(step, kernel), contraction_(std::get<Contraction>(kernel.form)),
        kind_(step.program().buffer(contraction_.weights.buffer).kind),
        lanes_(step.target().lanes()),
        rowBytes_(OperandStrides(step.program(), kernel, contraction_.weights).reduced[0] *
                  sizeOf(kind_)),
        method_(isFloat(kind_) ? DotMethod::Floats : DotMethod::Words) {}

  StepShape emit() {
    int64_t depth = contraction_.extents[0].bounds().highest;
    tiling_ = chooseTiling(step_.target(),
                           {method_, matrix_.rows(), matrix_.columns(), depth * sizeOf(kind_), 1});
    StepShape shape = matrix_.emit(tiling_, depth / rowsPerStep(),
                                   [&](const Tile &tile) { return sumsOf(tile); });
    shape.algorithm = "product with computed weights";
    return shape;
  }

private:
  int64_t rowsPerStep() const { return method_ == DotMethod::Floats ? 1 : 2; }

  Values sumsOf(const Tile &tile) {
    Value *first = ExprEmitter(step_, {{nullptr, tile.group, tile.firstColumn}})
                       .address(contraction_.weights.buffer, matrix_.indexOf(contraction_.weights));
    auto addStep = [&](Value *position, Values sums, bool isHalf) {
      Value *from = step_.advance(
          first, step_.CreateNSWMul(position, step_.index(rowsPerStep() * rowBytes_)));
      Values weights;
      for (int vector = 0; vector < tiling_.panelVectors; ++vector)
        weights.push_back(
            loadWeights(step_.advance(from, vector * lanes_ * sizeOf(kind_)), isHalf));
      matrix_.addStep(method_, sums, tile, step_.CreateNSWMul(position, step_.index(stepBytes)),
                      weights, isHalf ? std::optional<uint32_t>(0xffff) : std::nullopt);
      return sums;
    };
    const Dim &depth = contraction_.extents[0];
    Dim steps = floorDiv(depth, rowsPerStep());
    Values sums(tiling_.tileRows * tiling_.panelVectors,
                llvm::Constant::getNullValue(step_.typeOf(contraction_.sumKind, lanes_)));
    sums = step_.loop(steps, sums, [&](Value *position, const Values &soFar) {
      return addStep(position, soFar, false);
    });
    return step_.ifAtLeast(
        depth - steps * rowsPerStep(), 1, [&] { return addStep(step_.size(steps), sums, true); },
        [&] { return sums; });
  }

  /// A half step has no second row, and the input's mask cancels whatever stands in for it.
  Value *loadWeights(Value *from, bool isHalf) {
    Value *row = step_.load(step_.typeOf(kind_, lanes_), from);
    if (method_ == DotMethod::Floats)
      return row;
    Value *next = isHalf ? row : step_.load(row->getType(), step_.advance(from, rowBytes_));
    llvm::Type *words = step_.typeOf(ElemKind::Int16, 2 * lanes_);
    Value *pairs = step_.CreateIntCast(
        step_.CreateShuffleVector(row, next, llvm::createInterleaveMask(lanes_, 2)), words,
        isSigned(kind_));
    Value *centered =
        step_.CreateSub(pairs, llvm::ConstantInt::getSigned(words, contraction_.weights.offset));
    return step_.CreateBitCast(centered, step_.typeOf(ElemKind::Int32, lanes_));
  }

  StepEmitter &step_;
  MatrixEmitter matrix_;
  const Contraction &contraction_;
  ElemKind kind_;
  int lanes_;
  int64_t rowBytes_;
  DotMethod method_;
  MatrixTiling tiling_{};
};

} // namespace

StepShape emitStreamedProduct(StepEmitter &step, const Kernel &kernel) {
  return StreamedProduct(step, kernel).emit();
}

} // namespace qc::cpu
