#include "KernelRunner.h"

#include "qc/Kernel/Evaluate.h"
#include "qc/Kernel/Index.h"
#include "qc/Support/Arithmetic.h"

namespace qc {

KernelRunner::KernelRunner(const Program &program, const Memory &memory, const Kernel &kernel)
    : kernel_(kernel), extents_(memory.extents(kernel.extents)),
      reducedExtents_(memory.extents(kernel.reducedExtents())),
      atOnce_(std::holds_alternative<Sequence>(kernel.form)
                  ? 1
                  : std::clamp<int64_t>(product(extents_), 1, Evaluator::maxPoints)),
      points_(program, memory, Kernel{.stores = kernel.stores}.expressions(), kernel.rank(),
              atOnce_) {
  if (const auto *reduction = std::get_if<Reduction>(&kernel.form))
    terms_.emplace(program, memory, Exprs{reduction->term},
                   kernel.rank() + std::ssize(reducedExtents_), atOnce_);
  if (std::holds_alternative<Contraction>(kernel.form) && product(extents_) > 0)
    sums_ = contractionSums(program, memory, kernel);
}

void KernelRunner::reduce(const Reduction &reduction, int64_t count) {
  int rank = kernel_.rank();
  for (int axis = 0; axis < rank; ++axis)
    std::ranges::copy(points_.axis(axis), terms_->axis(axis).begin());
  std::vector partials(reduction.isInterleaved ? Reduction::lanes : 1,
                       std::vector(count, reduction.identity().value()));
  auto combine = [&](Evaluator::Lanes partial, std::span<const Scalar> term) {
    ElemKind kind = reduction.term.kind();
    evaluateLanes(reduction.combine, kind, kind, {partial.data(), term.data(), term.data()},
                  partial);
  };

  Extents position(reducedExtents_.size());
  for (int64_t left = product(reducedExtents_); left > 0;
       --left, nextIndex(position, reducedExtents_)) {
    for (size_t axis = 0; axis < position.size(); ++axis)
      std::fill_n(terms_->axis(rank + axis).begin(), count, Scalar{.integer = position[axis]});
    terms_->evaluate(count);
    combine(partials[reduction.isInterleaved ? position.back() % Reduction::lanes : 0],
            terms_->valueOf(reduction.term));
  }
  for (size_t half = partials.size() / 2; half > 0; half /= 2)
    for (size_t lane = 0; lane < half; ++lane)
      combine(partials[lane], partials[lane + half]);
  std::ranges::copy(partials[0], points_.accumulator().begin());
}

void KernelRunner::run() {
  std::vector<Scalar> sums = sums_ ? sums_() : std::vector<Scalar>();
  Extents point(kernel_.rank());
  for (int64_t first = 0, total = product(extents_); first < total; first += atOnce_) {
    int64_t count = std::min(atOnce_, total - first);
    for (int64_t lane = 0; lane < count; ++lane, nextIndex(point, extents_))
      for (int axis = 0; axis < kernel_.rank(); ++axis)
        points_.axis(axis)[lane].integer = point[axis];
    if (const auto *reduction = std::get_if<Reduction>(&kernel_.form))
      reduce(*reduction, count);
    else if (sums_)
      std::copy_n(&sums[first], count, points_.accumulator().begin());
    points_.evaluate(count);
    for (const Store &store : kernel_.stores)
      points_.store(store, count);
  }
}

} // namespace qc
