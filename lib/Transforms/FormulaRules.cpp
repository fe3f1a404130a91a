// Rules that recognise GELU and normalizations, however their products are bracketed.
#include "Rules.h"

#include <cmath>
#include <numbers>

namespace qc {
namespace {

/// No spelling nests deeper, and a bound keeps long chains from costing quadratic time.
constexpr int deepest = 5;

/// Exporters round constants to as few as five digits.
bool isAbout(double value, double wanted) { return std::abs(value - wanted) <= 1e-4 * wanted; }

/// A coefficient times values, each to some power.
struct Monomial {
  double coefficient = 1;
  std::vector<std::pair<ValueId, double>> factors;
};

bool multiplyByNode(const RuleContext &context, Monomial &into, std::string_view op,
                    const ValueIds &operands, double power, int depth);

void multiplyBy(const RuleContext &context, Monomial &into, ValueId value, double power,
                int depth) {
  if (std::optional<float> number = context.scalar(value); number && std::abs(power) == 1) {
    into.coefficient = power > 0 ? into.coefficient * *number : into.coefficient / *number;
    return;
  }
  const Node *node = depth < deepest ? context.absorbable(value) : nullptr;
  if (!node || !multiplyByNode(context, into, node->op->name, node->operands, power, depth + 1))
    into.factors.emplace_back(value, power);
}

bool multiplyByNode(const RuleContext &context, Monomial &into, std::string_view op,
                    const ValueIds &operands, double power, int depth) {
  if (op == "Mul" || op == "Div") {
    multiplyBy(context, into, operands[0], power, depth);
    multiplyBy(context, into, operands[1], op == "Mul" ? power : -power, depth);
  } else if (op == "Reciprocal" || op == "Sqrt") {
    multiplyBy(context, into, operands[0], op == "Sqrt" ? power / 2 : -power, depth);
  } else if (op == "Pow" && context.scalar(operands[1]) == -0.5F) {
    multiplyBy(context, into, operands[0], -power / 2, depth);
  } else {
    return false;
  }
  return true;
}

/// It has no factors unless the node is a Mul or a Div.
Monomial monomialOf(const RuleContext &context, const NodeSpec &node) {
  Monomial monomial;
  if (node.op == "Mul" || node.op == "Div")
    multiplyByNode(context, monomial, node.op, node.operands, 1, 0);
  return monomial;
}

/// A constant with one element may still have more axes than x.
bool keepsRank(const RuleContext &context, const NodeSpec &node, ValueId x) {
  return std::ranges::all_of(node.operands, [&](ValueId operand) {
    return context.graph().type(operand).rank() <= context.graph().type(x).rank();
  });
}

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> times(const std::optional<Cubic> &a, const std::optional<Cubic> &b) {
  if (!a || !b)
    return {};
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i)
    for (size_t j = 0; j < result.size(); ++j)
      if (i + j < result.size())
        result[i + j] += (*a)[i] * (*b)[j];
      else if ((*a)[i] != 0 && (*b)[j] != 0)
        return {};
  return result;
}

std::optional<Cubic> cubicIn(const RuleContext &context, ValueId x, ValueId value, int depth = 0) {
  if (value == x)
    return Cubic{0, 1};
  if (std::optional<float> number = context.scalar(value))
    return Cubic{*number};
  const Node *node = context.graph().producer(value);
  if (!node || node->operands.size() != 2 || depth > deepest)
    return {};
  std::optional<Cubic> a = cubicIn(context, x, node->operands[0], depth + 1);
  std::optional<Cubic> b = cubicIn(context, x, node->operands[1], depth + 1);
  std::optional<float> number = context.scalar(node->operands[1]);
  if (node->is("Mul"))
    return times(a, b);
  if (node->is("Div") && number)
    return times(a, Cubic{1.0 / *number});
  if (node->is("Pow") && (number == 2.0F || number == 3.0F))
    return number == 2.0F ? times(a, a) : times(a, times(a, a));
  if (!node->is("Add") || !a || !b)
    return {};
  std::ranges::transform(*a, *b, a->begin(), std::plus());
  return a;
}

/// The other operand and the number, if `value` is their sum.
std::optional<std::pair<ValueId, float>> shiftOf(const RuleContext &context, ValueId value) {
  if (const Node *add = context.producer(value, "Add"))
    for (auto [other, constant] : bothOrders(add->operands))
      if (std::optional<float> number = context.scalar(constant))
        return std::pair(other, *number);
  return {};
}

/// Gelu's attribute, if `gate` is twice the normal distribution function of x.
std::optional<std::string> geluFormOf(const RuleContext &context, ValueId x, ValueId gate) {
  auto shift = shiftOf(context, gate);
  const Node *curve = shift && shift->second == 1 ? context.absorbable(shift->first) : nullptr;
  if (!curve || !(curve->is("Erf") || curve->is("Tanh")))
    return {};
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  Cubic wanted =
      curve->is("Erf") ? Cubic{0, std::numbers::sqrt2 / 2} : Cubic{0, slope, 0, slope * 0.044715};
  std::optional<Cubic> argument = cubicIn(context, x, curve->operands[0]);
  if (!argument || !std::ranges::equal(*argument, wanted, isAbout))
    return {};
  return curve->is("Erf") ? "none" : "tanh";
}

/// x, if `value` is its mean along the last axis.
std::optional<ValueId> meanOf(const RuleContext &context, ValueId value) {
  const Node *mean = context.producer(value, "ReduceMean");
  if (!mean || mean->attributes.integer("keepdims") == 0 ||
      mean->attributes.integers("axes") != Ints{context.graph().type(value).rank() - 1})
    return {};
  return mean->operands[0];
}

std::optional<ValueId> squareOf(const RuleContext &context, std::optional<ValueId> value) {
  const Node *node = value ? context.graph().producer(*value) : nullptr;
  if (node && ((node->is("Mul") && node->operands[0] == node->operands[1]) ||
               (node->is("Pow") && context.scalar(node->operands[1]) == 2.0F)))
    return node->operands[0];
  return {};
}

/// x, if `value` is x less its mean.
std::optional<ValueId> centeredOf(const RuleContext &context, ValueId value) {
  const Node *sub = context.producer(value, "Sub");
  if (sub && meanOf(context, sub->operands[1]) == sub->operands[0])
    return sub->operands[0];
  return {};
}

/// x, if `value` is the mean of its squares. Keras also takes off the square of x's mean, which is
/// zero if x is centered, and then guards against a negative result.
std::optional<ValueId> meanSquareOf(const RuleContext &context, ValueId value) {
  if (const Node *max = context.producer(value, "Max");
      max && context.scalar(max->operands[1]) == 0.0F)
    value = max->operands[0];
  const Node *sub = context.producer(value, "Sub");
  std::optional<ValueId> x = squareOf(context, meanOf(context, sub ? sub->operands[0] : value));
  if (!x || !sub)
    return x;
  std::optional<ValueId> mean = squareOf(context, sub->operands[1]);
  return mean && meanOf(context, *mean) == x && centeredOf(context, *x) ? x : std::nullopt;
}

/// The constant as a vector, if it holds one element for each position along x's last axis.
std::optional<Tensor> rowBeside(const RuleContext &context, ValueId constant, ValueId x) {
  const Tensor *row = context.floats(constant);
  const Type &type = context.graph().type(x);
  if (!row || row->type().rank() == 0 || row->type().rank() > type.rank() ||
      row->type().shape().back() != row->size() || type.shape().back() != row->size())
    return {};
  return row->withType(row->type().withShape({row->size()}));
}

} // namespace

Replacement joinGelu(RuleContext &context, const NodeSpec &node) {
  auto [coefficient, factors] = monomialOf(context, node);
  if (coefficient != 0.5 || factors.size() != 2 || factors[0].second != 1 || factors[1].second != 1)
    return noMatch;
  for (auto [x, gate] : bothOrders({factors[0].first, factors[1].first}))
    if (std::optional<std::string> form = geluFormOf(context, x, gate);
        form && keepsRank(context, node, x))
      return std::optional(NodeSpec{"Gelu", {x}, {{"approximate", *form}}});
  return noMatch;
}

Replacement joinNormalization(RuleContext &context, const NodeSpec &node) {
  auto [coefficient, factors] = monomialOf(context, node);
  // The deviation comes first, then x, then the scale.
  std::ranges::sort(factors, {}, [&](const auto &factor) {
    return std::pair(factor.second, context.floats(factor.first) != nullptr);
  });
  if (coefficient != 1 || factors.size() < 2 || factors.size() > 3 || factors[0].second != -0.5 ||
      factors[1].second != 1 || factors.back().second != 1)
    return noMatch;
  ValueId x = factors[1].first;
  auto variance = shiftOf(context, factors[0].first);
  std::optional<ValueId> squared = variance ? meanSquareOf(context, variance->first) : std::nullopt;
  std::optional<ValueId> uncentered = centeredOf(context, x);
  if (!squared || (*squared != x && (!uncentered || centeredOf(context, *squared) != uncentered)))
    return noMatch;
  const Type &type = context.graph().type(x);
  if (!type.shape().back().isConstant() || !keepsRank(context, node, x))
    return noMatch;
  int64_t length = type.shape().back().value();
  std::optional<Tensor> scale = factors.size() == 3 ? rowBeside(context, factors[2].first, x)
                                                    : Tensor::of({length}, Floats(length, 1));
  if (!scale)
    return noMatch;
  return std::optional(
      NodeSpec{uncentered ? "LayerNormalization" : "RMSNormalization",
               {uncentered.value_or(x), context.addConstant("scale", *scale)},
               {{"axis", int64_t{type.rank() - 1}}, {"epsilon", variance->second}}});
}

Replacement joinNormalizationParameter(RuleContext &context, const NodeSpec &node) {
  if (node.op != "Mul" && node.op != "Add")
    return noMatch;
  for (auto [value, constant] : bothOrders(node.operands)) {
    const Node *layer = context.absorbable(value);
    if (!layer || layer->operands.size() != 2 ||
        !(layer->is("LayerNormalization") || (layer->is("RMSNormalization") && node.op == "Mul")) ||
        layer->attributes.integer("axis") != context.graph().type(value).rank() - 1)
      continue;
    std::optional<Tensor> row = rowBeside(context, constant, value);
    const Tensor *scale = context.floats(layer->operands[1]);
    if (!row || !scale ||
        (node.op == "Mul" && std::ranges::count(scale->values<float>(), 1.0F) != scale->size()))
      continue;
    NodeSpec spec = context.graph().specOf(*layer);
    if (node.op == "Mul")
      spec.operands[1] = context.addConstant("scale", *row);
    else
      spec.operands.push_back(context.addConstant("bias", *row));
    return std::optional(spec);
  }
  return noMatch;
}

} // namespace qc
