#include "Rewrites.h"

#include "qc/Support/Arithmetic.h"

namespace qc::vulkan {
namespace {

constexpr int64_t mostPoints = 32;
constexpr int64_t leastTerms = 1 << 15;
constexpr int64_t partCount = 256;

bool isWorthSplitting(const Program &program, const Kernel &kernel) {
  const auto *reduction = std::get_if<Reduction>(&kernel.form);
  return reduction && isAssociative(program, *reduction) &&
         product(typicalExtents(kernel.extents)) <= mostPoints &&
         product(capacityOf(reduction->extents)) >= leastTerms;
}

/// Each lane's terms are cut into stretches, so `kernel` still meets them in the order of its form.
Kernel takePartsOutOf(Program &program, Kernel &kernel) {
  auto &whole = std::get<Reduction>(kernel.form);
  int64_t lanes = whole.isInterleaved ? Reduction::lanes : 1;
  Shape trips = whole.extents;
  trips.back() = ceilDiv(trips.back(), lanes);
  Dim partTrips = ceilDiv(elementCount(trips), partCount);

  Kernel parts{kernel.name, kernel.extents, Map(), {}, kernel.results};
  parts.extents.insert(parts.extents.end(), {partCount, lanes});
  Exprs axes = axesOver(parts.extents);
  Expr trip = axes[kernel.rank()] * partTrips + Expr::axis(parts.rank(), partTrips);
  Exprs position = unflattenIndex(trip, trips);
  position.back() = position.back() * lanes + axes.back();
  Expr isReal = less(trip, elementCount(trips)) & less(position.back(), whole.extents.back());
  Exprs original(axes.begin(), axes.begin() + kernel.rank());
  std::ranges::copy(clampInside(position, whole.extents), std::back_inserter(original));
  parts.form = Reduction{{partTrips},
                         whole.combine,
                         select(isReal, substituteAxes(whole.term, original), whole.identity())};

  ElemKind kind = whole.term.kind();
  BufferId results =
      program.addBuffer(kernel.name + "/parts", BufferRole::Temporary, kind, parts.extents);
  parts.stores = {{results, axes, Expr::accumulator(kind, Range::full(kind))}};
  whole = {{partCount, lanes}, whole.combine, program.load(results, axes), whole.isInterleaved};
  return parts;
}

} // namespace

bool isAssociative(const Program &program, const Reduction &reduction) {
  return !isFloat(reduction.term.kind()) || reduction.combine == ExprOp::Min ||
         reduction.combine == ExprOp::Max || program.allowsFusedMultiplyAdd;
}

void splitLongReductions(Program &program) {
  for (Kernel &kernel : std::exchange(program.kernels, {})) {
    if (isWorthSplitting(program, kernel))
      program.kernels.push_back(takePartsOutOf(program, kernel));
    program.kernels.push_back(std::move(kernel));
  }
}

void addIntegersAsIntegers(Kernel &kernel) {
  auto isWidened = [](const Expr &term) {
    return term.op() == ExprOp::Cast && isInteger(term.operand(0).kind()) &&
           term.operand(0).range().fits(ElemKind::Int64);
  };
  kernel.changeExpressions([&](const Expr &root) {
    return rebuild(root, [&](const Expr &node) {
      if (node.op() != ExprOp::Cast || node.kind() != ElemKind::Float32)
        return node;
      const Expr &sum = node.operand(0);
      if (sum.kind() != ElemKind::Float64 || sum.op() != ExprOp::Add ||
          !std::ranges::all_of(sum.operands(), isWidened) || !sum.range().fits(ElemKind::Int64))
        return node;
      return cast(node.kind(), cast(ElemKind::Int64, sum.operand(0).operand(0)) +
                                   cast(ElemKind::Int64, sum.operand(1).operand(0)));
    });
  });
}

} // namespace qc::vulkan
