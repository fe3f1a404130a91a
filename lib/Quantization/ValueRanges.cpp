#include "ValueRanges.h"

#include <cmath>
#include <limits>

namespace qc {
namespace {

/// Other runtimes sum in 32 bits. Where no weight scale can be widened to make the sums of a
/// product fit, each factor leaves this much of its codes unused.
double headroomFor(const Graph &graph, const Node &node) {
  constexpr double longestSafeSum = INT32_MAX / (255.0 * 255);
  if (node.op->rule != QuantRule::Multiplies || graph.constant(node.operands[1]))
    return 1;
  Dim length =
      node.op->productsPerOutput(graph.type(node.operands[0]), graph.type(node.operands[1]));
  bool isLong = length.isConstant() && static_cast<double>(length.value()) > longestSafeSum;
  return isLong ? 1.02 * std::sqrt(static_cast<double>(length.value()) / longestSafeSum) : 1;
}

/// The part of its operand's range beyond which a function's 8-bit result no longer changes.
RealRange rangeThatMatters(const Node &function) {
  constexpr float all = std::numeric_limits<float>::infinity();
  if (function.is("Sigmoid"))
    return {-6.3F, 6.3F};
  if (function.is("Tanh"))
    return {-3.2F, 3.2F};
  if (function.is("HardSwish"))
    return {-3, all};
  if (function.is("Gelu"))
    return {-4, all};
  if (function.is("Swish") && function.attributes.real("alpha") >= 1)
    return {-9, all};
  if (function.is("HardSigmoid") && function.attributes.real("alpha") > 0) {
    float alpha = function.attributes.real("alpha");
    return {-function.attributes.real("beta") / alpha,
            (1 - function.attributes.real("beta")) / alpha};
  }
  return {-all, all};
}

/// What the op can give at all. A range that leaves room for unseen samples need not pass it.
RealRange reachOf(const Node *producer) {
  constexpr float all = std::numeric_limits<float>::infinity();
  if (!producer)
    return {-all, all};
  if (producer->is("Sigmoid") || producer->is("HardSigmoid") || producer->is("Softmax"))
    return {0, 1};
  if (producer->is("Tanh"))
    return {-1, 1};
  if (producer->is("Clip"))
    return {producer->attributes.real("min"), producer->attributes.real("max")};
  return {-all, all};
}

RealRange heldWithin(RealRange range, RealRange limits) {
  auto held = [&](float end) { return std::min(std::max(end, limits.min), limits.max); };
  return {held(range.min), held(range.max)};
}

} // namespace

Result<RealRange> ValueRanges::wholeRangeOf(ValueId value) const {
  const Tensor *constant = graph_->constant(value);
  if (!constant)
    return recipe_->wholeRangeOf(*graph_, value);
  if (constant->size() == 0)
    return RealRange();
  auto [min, max] = std::ranges::minmax(constant->values<float>());
  return RealRange{min, max};
}

std::optional<ValueId> ValueRanges::clamped(ValueId value) const {
  const Node *reader = uses_.soleReader(value);
  bool clamps = reader && (reader->is("Relu") || reader->is("Clip"));
  return clamps ? std::optional(reader->result()) : std::nullopt;
}

Result<RealRange> ValueRanges::toCover(ValueId value, ElemKind storage, bool keepsEnds) const {
  ValueId seen = clamped(value).value_or(value);
  bool isNarrow = storage == ElemKind::Int8;
  RealRange range = QC_TRY(graph_->constant(seen) || (keepsEnds && isNarrow)
                               ? wholeRangeOf(seen)
                               : recipe_->rangeOf(*graph_, seen, storage));
  if (!isNarrow)
    return range;
  range = heldWithin(range, reachOf(graph_->producer(seen)));
  if (const Node *reader = uses_.soleReader(value))
    range = heldWithin(range, rangeThatMatters(*reader));
  double headroom = 1;
  for (const Node *reader : uses_.readers(value))
    headroom = std::max(headroom, headroomFor(*graph_, *reader));
  return RealRange{static_cast<float>(range.min * headroom),
                   static_cast<float>(range.max * headroom)};
}

double ValueRanges::gainOf(const Node &reader, ValueId value) const {
  if (reader.is("Sigmoid") || reader.is("HardSigmoid") || reader.is("ReduceMean"))
    return 0.25;
  if (!reader.is("Mul") || graph_->constant(value))
    return 1;
  Result<RealRange> other = wholeRangeOf(reader.operands[reader.operands[0] == value]);
  return other ? std::max({-other->min, other->max, smallestScale}) : 1;
}

} // namespace qc
