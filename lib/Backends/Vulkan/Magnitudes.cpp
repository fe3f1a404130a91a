#include "Magnitudes.h"

#include "Locals.h"

#include <cmath>

namespace qc::vulkan {
namespace {

using enum ExprOp;

/// Twice the least normal number, which leaves room for the rounding of the bounds.
constexpr double safe = 0x1p-125;
constexpr double beyondFloats = 0x1p128;

double distanceFromZero(const Range &range) { return std::max({range.lowest, -range.highest, 0.}); }

} // namespace

Magnitudes::Bounds Magnitudes::Bounds::merged(const Bounds &other) const {
  return {std::min(least, other.least), std::min(grain, other.grain)};
}

void Magnitudes::enter(const Kernel &kernel) {
  known_.clear();
  accumulator_ = {};
  const auto *contraction = std::get_if<Contraction>(&kernel.form);
  if (const auto *reduction = std::get_if<Reduction>(&kernel.form);
      reduction && reduction->combine != Mul) {
    Bounds term = boundsOf(reduction->term);
    accumulator_ = {reduction->combine == Add ? term.grain : term.least, term.grain};
  } else if (contraction && contraction->blocks) {
    double grain = ofTensor(contraction->blocks->scales).least * 0x1p-25;
    accumulator_ = {grain, grain};
  }
  for (const Store &store : kernel.stores) {
    if (store.value.kind() != ElemKind::Float32)
      continue;
    Bounds stored = boundsOf(store.value);
    Bounds &all = buffers_.try_emplace(store.buffer, stored).first->second;
    all = all.merged(stored);
  }
}

Magnitudes::Bounds Magnitudes::ofTensor(const Tensor &tensor) {
  double least = beyondFloats;
  for (float value : tensor.values<float>())
    if (value != 0 && std::abs(value) < least)
      least = std::abs(value);
  return {least};
}

Magnitudes::Bounds Magnitudes::ofBuffer(BufferId id) {
  const Buffer &buffer = program_.buffer(id);
  if (buffer.contents && !buffers_.contains(id))
    buffers_[id] = ofTensor(*buffer.contents);
  // Only a temporary has had all its writers by the time that it is read.
  bool isKnown = buffer.contents || buffer.role == BufferRole::Temporary;
  return isKnown && buffers_.contains(id) ? buffers_[id] : Bounds();
}

Magnitudes::Bounds Magnitudes::derive(const Expr &node) {
  auto of = [&](size_t position) { return boundsOf(node.operand(position)); };
  switch (node.op()) {
  case Constant:
    return {std::abs(node.value().real) > 0 ? std::abs(node.value().real) : beyondFloats};
  case Accumulator:
    return accumulator_;
  case Load:
    return !isLocal(node) ? ofBuffer(node.buffer()) : isPartial(node) ? accumulator_ : Bounds();
  case Cast:
    return isFloat(node.operand(0).kind()) ? Bounds() : Bounds{1, 1};
  case Add:
  case Sub:
    return {of(0).merged(of(1)).grain, of(0).merged(of(1)).grain};
  case Mul:
    return {of(0).least * of(1).least};
  case Div: {
    const Range &divisor = node.operand(1).range();
    return {of(0).least / std::max({-divisor.lowest, divisor.highest, 1.})};
  }
  case Sqrt:
    return {std::sqrt(std::max(of(0).least, 0x1p-149))};
  case Min:
  case Max:
    return of(0).merged(of(1));
  case Select:
    return of(1).merged(of(2));
  default:
    return {};
  }
}

Magnitudes::Bounds Magnitudes::boundsOf(const Expr &node) {
  if (node.kind() != ElemKind::Float32)
    return {};
  if (auto found = known_.find(node); found != known_.end())
    return found->second;
  Bounds bounds = derive(node);
  bounds.least = std::min(std::max(bounds.least, distanceFromZero(node.range())), beyondFloats);
  bounds.grain = std::max(bounds.grain, bounds.least * 0x1p-25);
  return known_[node] = bounds;
}

bool Magnitudes::needsGuard(const Expr &node) {
  if (node.op() == Cast) {
    const Expr &from = node.operand(0);
    if (from.kind() == ElemKind::Float64)
      return node.kind() == ElemKind::Float32 && distanceFromZero(from.range()) < safe;
    return from.kind() == ElemKind::Float32 && boundsOf(from).least < safe;
  }
  const Expr &a = node.operand(0);
  const Expr &b = node.operand(1);
  if (a.kind() != ElemKind::Float32)
    return false;
  Bounds both = boundsOf(a).merged(boundsOf(b));
  double larger = std::max(distanceFromZero(a.range()), distanceFromZero(b.range()));
  if (node.op() == Mul)
    return std::min(both.least, boundsOf(a).least * boundsOf(b).least) < safe;
  if (node.op() == Add || node.op() == Sub)
    return both.grain < safe && larger < 0x1p-99;
  // A driver may turn a comparison and a choice into a minimum, which flushes.
  return both.least < safe && (node.op() != Equal || larger < safe) && a != b;
}

} // namespace qc::vulkan
