// The loops of a reduction, in the order that its form prescribes.
#include "Steps.h"

#include <llvm/Analysis/VectorUtils.h>

namespace qc::cpu {
namespace {

/// Windows up to this size are written out, so that their bounds checks are shared.
constexpr int64_t maxUnrolledTerms = 9;

class ReductionEmitter {
public:
  ReductionEmitter(StepEmitter &step, const Reduction &reduction, VectorPoints points,
                   bool isAlongTerms)
      : step_(step), reduction_(reduction), points_(std::move(points)),
        firstAxis_(points_.axes.size()), isAlongTerms_(isAlongTerms) {
    points_.axes.resize(firstAxis_ + reduction.extents.size());
    if (isAlongTerms_) {
      points_.vectorAxis = static_cast<int>(points_.axes.size()) - 1;
      points_.lanes = Reduction::lanes;
      points_.isAligned = false;
    }
  }

  /// The partial results of an interleaved reduction are the lanes of one vector, or a vector each.
  Value *emit() {
    bool hasVectorEach = reduction_.isInterleaved && !isAlongTerms_;
    int64_t count = hasVectorEach ? std::clamp<int64_t>(reduction_.extents.back().bounds().highest,
                                                        1, Reduction::lanes)
                                  : 1;
    Values partials = emitAxis(0, Values(count, identity()));
    for (size_t half = Reduction::lanes / 2; half > 0; half /= 2) {
      if (isAlongTerms_)
        partials[0] =
            combine(step_.lanesOf(partials[0], 0, half), step_.lanesOf(partials[0], half, half));
      for (; partials.size() > half; partials.pop_back()) {
        Value *&lower = partials[partials.size() - 1 - half];
        lower = combine(lower, partials.back());
      }
    }
    return partials[0];
  }

private:
  Value *identity() { return ExprEmitter(step_, points_).emit(reduction_.identity()); }
  Value *term() { return ExprEmitter(step_, points_).emit(reduction_.term); }

  Value *combine(Value *partial, Value *term) {
    ElemKind kind = reduction_.term.kind();
    // Two unknown operands stand for the real ones, so that nothing simplifies.
    Expr shape = Expr::apply(
        reduction_.combine, kind,
        {Expr::accumulator(kind, Range::full(kind)), Expr::load({}, kind, Range::full(kind), {})});
    return emitOperation(step_, shape, {partial, term});
  }

  Values emitAxis(size_t axis, Values partials) {
    if (axis == reduction_.extents.size())
      return {combine(partials[0], term())};
    const Dim &extent = reduction_.extents[axis];
    if (reduction_.isInterleaved && axis + 1 == reduction_.extents.size())
      return isAlongTerms_ ? Values{emitRow(extent, partials[0])}
                           : emitRowOfVectors(extent, partials);
    auto at = [&](Value *position, const Values &soFar) {
      points_.axes[firstAxis_ + axis] = position;
      return emitAxis(axis + 1, soFar);
    };
    if (!isStatic(reduction_.extents) ||
        elementCount(reduction_.extents).value() > maxUnrolledTerms)
      return step_.loop(extent, partials, at);
    for (int64_t position = 0; position < extent.value(); ++position)
      partials = at(step_.index(position), partials);
    return partials;
  }

  Values emitRowOfVectors(const Dim &extent, Values partials) {
    auto added = [&](Value *partial, Value *round, size_t lane) {
      points_.axes.back() = step_.multiplyAdd(round, Reduction::lanes, step_.index(lane));
      return combine(partial, term());
    };
    Dim rounds = floorDiv(extent, Reduction::lanes);
    if (partials.size() == Reduction::lanes)
      partials = step_.loop(rounds, partials, [&](Value *round, Values soFar) {
        for (size_t lane = 0; lane < soFar.size(); ++lane)
          soFar[lane] = added(soFar[lane], round, lane);
        return soFar;
      });
    Dim left = extent - rounds * Reduction::lanes;
    for (size_t lane = 0; lane < std::min<size_t>(partials.size(), Reduction::lanes - 1); ++lane)
      partials[lane] = step_.ifAtLeast(
          left, lane + 1, [&] { return Values{added(partials[lane], step_.size(rounds), lane)}; },
          [&] { return Values{partials[lane]}; })[0];
    return partials;
  }

  Value *emitRow(const Dim &extent, Value *partial) {
    Dim whole = floorDiv(extent, Reduction::lanes);
    partial = step_.loop(whole, {partial}, [&](Value *vector, const Values &carried) {
      points_.axes.back() = step_.CreateNSWMul(vector, step_.index(Reduction::lanes));
      return Values{combine(carried[0], term())};
    })[0];
    Dim left = extent - whole * Reduction::lanes;
    return step_.ifAtLeast(
        left, 1, [&] { return Values{combine(partial, lastTerms(extent, left))}; },
        [&] { return Values{partial}; })[0];
  }

  /// The `left` terms after a row's last whole vector, filled up with the identity. Where their
  /// number varies, they are read from a strip on the stack that holds the end of the row and then
  /// identities.
  Value *lastTerms(const Dim &extent, const Dim &left) {
    Value *fill = identity();
    if (extent.isConstant() && extent.value() >= Reduction::lanes) {
      points_.axes.back() = step_.size(extent - Reduction::lanes);
      return step_.CreateShuffleVector(
          term(), fill,
          llvm::createSequentialMask(Reduction::lanes - left.value(), Reduction::lanes, 0));
    }
    llvm::Type *element = fill->getType()->getScalarType();
    Value *strip = step_.onStack(llvm::ArrayType::get(element, 2 * Reduction::lanes));
    auto fromEnd = [&](Value *back) {
      return step_.CreateGEP(element, strip,
                             step_.CreateNSWSub(step_.index(Reduction::lanes), back));
    };
    step_.CreateAlignedStore(fill, fromEnd(step_.index(0)), llvm::Align(1));
    step_.ifAtLeast(
        extent, Reduction::lanes,
        [&] {
          points_.axes.back() = step_.size(extent - Reduction::lanes);
          step_.CreateAlignedStore(term(), strip, llvm::Align(1));
          return Values();
        },
        [&] {
          step_.loop(extent, [&](Value *position) {
            points_.axes.back() = position;
            step_.CreateStore(ExprEmitter(step_, {points_.axes}).emit(reduction_.term),
                              fromEnd(step_.CreateNSWSub(step_.size(extent), position)));
          });
          return Values();
        });
    return step_.load(fill->getType(), fromEnd(step_.size(left)));
  }

  StepEmitter &step_;
  const Reduction &reduction_;
  VectorPoints points_;
  size_t firstAxis_;
  bool isAlongTerms_;
};

} // namespace

bool vectorizesAlongTerms(const Program &program, const Kernel &kernel) {
  const auto *reduction = std::get_if<Reduction>(&kernel.form);
  if (!reduction || !reduction->isInterleaved)
    return false;
  const Dim &length = reduction->extents.back();
  if (length.isConstant() && length.value() < Reduction::lanes)
    return false;
  Kernel terms{.form = *reduction};
  std::optional<int> across = cheapestVectorAxis(program, kernel, true);
  // The other form has the longer code for a length that varies, so it must fill its vectors.
  if (across && !length.isConstant() && kernel.extents[*across].bounds().lowest < Reduction::lanes)
    return true;
  return !across || !isContiguous(program, terms, *across) ||
         isContiguous(program, terms, kernel.rank() + std::ssize(reduction->extents) - 1);
}

Value *emitReduction(StepEmitter &step, const Reduction &reduction, const VectorPoints &points,
                     bool isAlongTerms) {
  return ReductionEmitter(step, reduction, points, isAlongTerms).emit();
}

} // namespace qc::cpu
