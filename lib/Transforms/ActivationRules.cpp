// Rules that recognise activations which an exporter spelled out.
#include "Rules.h"

#include <cmath>

namespace qc {
namespace {

/// Exporters write one sixth with as few as six digits.
bool isSixth(float value) { return std::abs(value * 6 - 1) < 1e-5F; }

/// The one element of `constant`, if combining it with `other` leaves that shape as it is.
std::optional<float> scalarBeside(const RuleContext &context, ValueId constant, ValueId other) {
  if (context.graph().type(constant).rank() > context.graph().type(other).rank())
    return {};
  return context.scalar(constant);
}

/// x, if the node is x / 6 or x * (1 / 6).
std::optional<ValueId> sixthOf(const RuleContext &context, const NodeSpec &node) {
  if (node.op == "Div" && scalarBeside(context, node.operands[1], node.operands[0]) == 6.0F)
    return node.operands[0];
  if (node.op == "Mul")
    for (auto [x, factor] : bothOrders(node.operands))
      if (isSixth(scalarBeside(context, factor, x).value_or(0)))
        return x;
  return {};
}

/// x, if `value` is Clip(x + 3, 0, 6).
std::optional<ValueId> shiftedRelu6Of(const RuleContext &context, ValueId value) {
  const Node *clip = context.absorbable(value, "Clip");
  if (!clip || clip->attributes.real("min") != 0 || clip->attributes.real("max") != 6)
    return {};
  if (const Node *add = context.absorbable(clip->operands[0], "Add"))
    for (auto [x, shift] : bothOrders(add->operands))
      if (scalarBeside(context, shift, x) == 3.0F)
        return x;
  return {};
}

/// alpha, if `value` is alpha * x.
std::optional<float> multipleOf(const RuleContext &context, ValueId value, ValueId x) {
  if (value == x)
    return 1.0F;
  if (const Node *mul = context.absorbable(value, "Mul"))
    for (auto [other, factor] : bothOrders(mul->operands))
      if (other == x)
        return scalarBeside(context, factor, x);
  return {};
}

} // namespace

Replacement joinSwish(RuleContext &context, const NodeSpec &node) {
  if (node.op == "Mul")
    for (auto [x, gate] : bothOrders(node.operands))
      if (const Node *sigmoid = context.absorbable(gate, "Sigmoid"))
        if (std::optional<float> alpha = multipleOf(context, sigmoid->operands[0], x))
          return std::optional(NodeSpec{"Swish", {x}, {{"alpha", *alpha}}});
  return noMatch;
}

Replacement joinHardSigmoid(RuleContext &context, const NodeSpec &node) {
  if (std::optional<ValueId> clipped = sixthOf(context, node))
    if (std::optional<ValueId> x = shiftedRelu6Of(context, *clipped))
      return std::optional(NodeSpec{"HardSigmoid", {*x}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}}});
  return noMatch;
}

Replacement joinGatedHardSigmoid(RuleContext &context, const NodeSpec &node) {
  if (node.op == "Mul")
    for (auto [x, gate] : bothOrders(node.operands))
      if (const Node *sigmoid = context.absorbable(gate, "HardSigmoid"))
        if (sigmoid->operands[0] == x && isSixth(sigmoid->attributes.real("alpha")) &&
            sigmoid->attributes.real("beta") == 0.5F)
          return std::optional(NodeSpec{"HardSwish", {x}});
  return noMatch;
}

Replacement joinGatedRelu6(RuleContext &context, const NodeSpec &node) {
  if (std::optional<ValueId> gated = sixthOf(context, node))
    if (const Node *mul = context.absorbable(*gated, "Mul"))
      for (auto [x, gate] : bothOrders(mul->operands))
        if (shiftedRelu6Of(context, gate) == x)
          return std::optional(NodeSpec{"HardSwish", {x}});
  return noMatch;
}

} // namespace qc
