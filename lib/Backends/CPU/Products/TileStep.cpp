#include "TileStep.h"

namespace qc::cpu {
namespace {

using enum DotMethod;

class TileStep {
public:
  TileStep(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
           int64_t position, int part)
      : step_(step), kernel_(kernel), format_(kernel.format), operands_(operands),
        position_(position), part_(part), lanes_(step.target().lanes()),
        laneType_(
            step.typeOf(format_.method == Floats ? ElemKind::Float32 : ElemKind::Int32, lanes_)) {}

  /// Holds the operands of the tile's shorter side. Two multiplications and then their two
  /// additions is the order that spreads best over a processor's units, and fences keep it.
  void addTo(Values &sums) {
    bool holdsWeights = kernel_.width() <= kernel_.rows;
    Values held;
    for (int i = 0; i < std::min(kernel_.rows, kernel_.width()); ++i)
      held.push_back(holdsWeights ? weightsOf(i) : inputOf(i));
    for (int outer = 0; outer < std::max(kernel_.rows, kernel_.width()); ++outer) {
      Value *passing = holdsWeights ? inputOf(outer) : weightsOf(outer);
      for (size_t first = 0; first < held.size(); first += 2) {
        std::vector<Term> terms;
        for (size_t i = first; i < std::min(first + 2, held.size()); ++i)
          terms.push_back(holdsWeights
                              ? Term{&sums[outer * kernel_.width() + i], passing, held[i]}
                              : Term{&sums[i * kernel_.width() + outer], held[i], passing});
        addTerms(terms);
      }
    }
  }

  Value *weightsOf(int vector) {
    WeightStorage storage = operands_.storage;

    auto load = [&](int64_t row, llvm::Type *type) {
      int64_t bytes = type->getPrimitiveSizeInBits() / 8 / lanes_;
      return step_.load(
          type, step_.advance(operands_.weights,
                              row * kernel_.storedColumns(lanes_) * bytes +
                                  vector % kernel_.vectors * kernel_.vectorBytes(lanes_, bytes) +
                                  vector / kernel_.vectors * kernel_.twinBytes(lanes_)));
    };
    if (storage == WeightStorage::Plain)
      return load(position_ * weightParts(format_.method) + part_, laneType_);
    if (storage == WeightStorage::Bytes && format_.method == WidenedBytes)
      return widenBytes(step_, step_.target(), load(position_, laneType_), part_, true);
    if (storage == WeightStorage::Bytes)
      return asLanes(step_.CreateSExt(load(position_, step_.typeOf(ElemKind::Int8, 2 * lanes_)),
                                      step_.typeOf(ElemKind::Int16, 2 * lanes_)));
    Value *both = load(position_ / 2, step_.typeOf(ElemKind::Int8, stepBytes * lanes_));
    Value *nibbles = step_.CreateAnd(step_.CreateLShr(both, position_ % 2 * 4), 0x0f);
    return asLanes(step_.CreateSub(nibbles, llvm::ConstantInt::get(both->getType(), 8)));
  }

private:
  struct Term {
    Value **sum; ///< Null at the start of a run.
    Value *input;
    Value *weights;
  };

  Value *asWords(Value *lanes) {
    return step_.CreateBitCast(lanes, step_.typeOf(ElemKind::Int16, 2 * lanes_));
  }
  Value *asLanes(Value *packed) { return step_.CreateBitCast(packed, laneType_); }

  Value *inputOf(int row) {
    Value *address = operands_.inputAddress(step_, row, position_);
    Value *x = step_.CreateVectorSplat(lanes_, step_.load(laneType_->getScalarType(), address));
    return format_.method == WidenedBytes ? widenBytes(step_, step_.target(), x, part_, false) : x;
  }

  void addTerms(const std::vector<Term> &terms) {
    Values results;
    for (const Term &term : terms)
      results.push_back(format_.isFused ? multiplyAndAdd(term) : multiply(term));
    if (!format_.isFused && *terms[0].sum) {
      results = emitFence(step_, step_.target(), results);
      for (size_t i = 0; i < terms.size(); ++i)
        results[i] = add(*terms[i].sum, results[i]);
    }
    results = emitFence(step_, step_.target(), results);
    for (size_t i = 0; i < terms.size(); ++i)
      *terms[i].sum = results[i];
  }

  Value *multiplyAndAdd(const Term &term) {
    Value *sum = *term.sum ? *term.sum : llvm::Constant::getNullValue(laneType_);
    if (format_.method == Floats)
      return step_.addProduct(sum, term.input, term.weights);
    return step_.primitive(format_.method == Bytes ? Primitive::DotBytes : Primitive::DotWords,
                           {sum, term.input, term.weights});
  }

  Value *multiply(const Term &term) {
    if (format_.method == Floats)
      return step_.CreateFMul(term.input, term.weights);
    if (format_.method != BytePairs)
      return step_.primitive(Primitive::MultiplyWordPairs, {term.input, term.weights});
    Value *pairs = step_.primitive(Primitive::MultiplyBytePairs, {term.input, term.weights});
    return format_.runLength == 1 ? addWordPairs(step_, pairs) : pairs;
  }

  Value *add(Value *sum, Value *product) {
    if (format_.method == Floats)
      return step_.CreateFAdd(sum, product);
    if (format_.method == BytePairs && format_.runLength > 1)
      return asLanes(step_.CreateAdd(asWords(sum), asWords(product)));
    return step_.CreateAdd(sum, product);
  }

  StepEmitter &step_;
  const Microkernel &kernel_;
  const PanelFormat &format_;
  const StepOperands &operands_;
  int64_t position_;
  int part_; ///< Of a step of widened bytes: 0 for the even ones, and 1 for the odd.
  int lanes_;
  llvm::Type *laneType_;
};

} // namespace

void addStep(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
             int64_t position, Values &sums) {
  for (int part = 0; part < weightParts(kernel.format.method); ++part)
    TileStep(step, kernel, operands, position, part).addTo(sums);
}

Value *loadStepWeights(StepEmitter &step, const Microkernel &kernel, const StepOperands &operands,
                       int64_t position, int part, int vector) {
  return TileStep(step, kernel, operands, position, part).weightsOf(vector);
}

Value *addWordPairs(StepEmitter &step, Value *words) {
  return step.primitive(Primitive::MultiplyWordPairs,
                        {words, llvm::ConstantInt::get(words->getType(), 0x10001)});
}

} // namespace qc::cpu
