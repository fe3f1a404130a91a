// Ops that compute each element from the same position of their operands, with broadcasting.
#include "Ops/Ops.h"
#include "qc/Kernel/Math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace qc {
namespace {

using Formula = std::function<Expr(const Exprs &, const Attributes &)>;

enum class Takes { Float32, Floats, Numbers, Bools, Anything };

Status checkKind(Takes takes, ElemKind kind) {
  bool isTaken = takes == Takes::Anything || (takes == Takes::Bools && kind == ElemKind::Bool) ||
                 (takes == Takes::Numbers && kind != ElemKind::Bool) ||
                 (takes == Takes::Floats && isFloat(kind)) ||
                 (takes == Takes::Float32 && kind == ElemKind::Float32);
  if (!isTaken)
    return unsupported("it does not take operands of kind ", kind);
  return {};
}

/// The result's kind is whatever the formula gives.
OpDef elementwise(std::string name, std::string summary, int arity,
                  std::function<Status(const NodeSignature &)> check, const Formula &formula,
                  std::vector<AttributeSpec> attributes = {},
                  QuantRule rule = QuantRule::Computes) {
  auto infer = [check = std::move(check), formula](const NodeSignature &node) -> Result<Types> {
    QC_TRY(check(node));
    Shape shape;
    Exprs examples;
    for (const Type &operand : node.operands) {
      shape = QC_TRY(broadcastShapes(shape, operand.shape()));
      examples.push_back(Expr::number(operand.kind(), 1));
    }
    return Types{Type(formula(examples, node.attributes).kind(), shape)};
  };
  auto lower = [formula](NodeLowering &node) {
    Exprs operands;
    for (size_t i = 0; i < node.operandCount(); ++i)
      operands.push_back(
          node.read(i, node.broadcast(node.resultAxes(), node.resultShape(), node.shape(i))));
    node.fill(formula(operands, node.attributes()));
  };
  return {
      std::move(name), std::move(summary), arity, arity, std::move(attributes), rule, infer, lower};
}

auto allOf(Takes takes) {
  return [takes](const NodeSignature &node) -> Status {
    QC_TRY(checkSameKind(node.operands));
    return checkKind(takes, node.operands[0].kind());
  };
}

OpDef unary(std::string name, std::string summary, Takes takes, Expr (*function)(const Expr &),
            QuantRule rule = QuantRule::Computes) {
  return elementwise(
      std::move(name), std::move(summary), 1, allOf(takes),
      [function](const Exprs &x, const Attributes &) { return function(x[0]); }, {}, rule);
}

OpDef binary(std::string name, std::string summary, Takes takes,
             Expr (*function)(const Expr &, const Expr &)) {
  return elementwise(
      std::move(name), std::move(summary), 2, allOf(takes),
      [function](const Exprs &x, const Attributes &) { return function(x[0], x[1]); }, {},
      takes == Takes::Bools ? QuantRule::Never : QuantRule::Computes);
}

OpDef activation(std::string name, std::string summary, std::vector<AttributeSpec> attributes,
                 Expr (*function)(const Expr &, const Attributes &), Takes takes = Takes::Float32) {
  return elementwise(
      std::move(name), std::move(summary), 1, allOf(takes),
      [function](const Exprs &x, const Attributes &given) { return function(x[0], given); },
      std::move(attributes));
}

using X = const Expr &;
using A = const Attributes &;

Expr unchanged(X x) { return x; }
Expr softplus(X x) { return maximum(x, 0) + log1p(exp(-abs(x))); }
Expr hardSigmoid(X x, float alpha, float beta) { return clamp(x * alpha + beta, 0, 1); }
Expr elu(X x, X exponent, float alpha) {
  return select(less(x, 0), (exp(exponent) - 1) * alpha, x);
}

/// The tail beyond |x| is a minimax polynomial to the power -16. That takes no exponential, and
/// unlike (1 + erf) / 2 it cancels nothing for negative x.
Expr normalDistribution(X x) {
  Expr root = Expr::number(ElemKind::Float32, 8.24871563e-07);
  for (double coefficient : {-1.86115381e-06, 7.68237733e-05, -2.76180799e-06, 0.00345726986,
                             0.0220642108, 0.0520768166, 1.04427373})
    root = root * abs(x) + coefficient;
  Expr square = root * root;
  Expr tail = 1 / pow(square, Expr::number(ElemKind::Float32, 8));
  return select(less(x, 0), tail, 1 - tail);
}

Expr gelu(X x, A attributes) {
  if (attributes.text("approximate") == "none")
    return x * normalDistribution(x);
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  constexpr double twiceRootTwoOverPi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid((x + x * x * x * 0.044715) * twiceRootTwoOverPi);
}

Expr clip(X x, A attributes) {
  auto bound = [&](const std::string &name) {
    return cast(x.kind(), Expr::number(ElemKind::Float32, attributes.real(name)));
  };
  return clamp(x, bound("min"), bound("max"));
}

Expr power(X base, X exponent) {
  if (isFloat(base.kind()))
    return pow(base, exponent);
  // Only -1, 0 and 1 have a power past the 63rd that fits, and its parity decides it.
  constexpr int bits = 6;
  Expr times = select(less(exponent, 0) | less(63, exponent), (exponent & 1) + 62, exponent);
  Expr result = Expr::number(base.kind(), 1);
  Expr square = base;
  for (int bit = 0; bit < bits; ++bit, square = square * square)
    result = select(equal((times >> bit) & 1, 0), result, result * square);
  return select(less(exponent, 0) & !equal(abs(base), 1), 0, result);
}

/// The exact remainder of two float64 magnitudes whose quotient is below 2^quotientBits.
constexpr int quotientBits = 24;
Expr smallRemainder(X a, X b) {
  Expr upperHalf = bitcast(ElemKind::Float64, bitcast(ElemKind::Int64, b) >> 27 << 27);
  Expr quotient = floor(a / b);
  Expr rest = a - quotient * upperHalf - quotient * (b - upperHalf);
  return select(less(a, b), a, select(less(rest, 0), rest + b, rest));
}

/// C's fmod, for any float32 operands, and for float64 ones with a quotient below 2^288.
Expr floatRemainder(X a, X b) {
  constexpr int steps = 12;
  Expr rest = cast(ElemKind::Float64, abs(a));
  Expr divisor = cast(ElemKind::Float64, abs(b));
  for (int step = steps - 1; step >= 0; --step)
    rest = smallRemainder(rest, divisor * std::ldexp(1, step * quotientBits));
  rest = cast(a.kind(), rest);
  return select(equal(a, 0) & less(0, abs(b)), a, select(less(a, 0), -rest, rest));
}

Expr modulo(X a, X b, A attributes) {
  Expr rest = isFloat(a.kind()) ? floatRemainder(a, b) : a % b;
  if (attributes.integer("fmod"))
    return rest;
  return select((less(rest, 0) & less(0, b)) | (less(0, rest) & less(b, 0)), rest + b, rest);
}

OpDef modOp() {
  OpDef op =
      elementwise("Mod", "the remainder of a / b, with the sign of b, or with fmod that of a", 2,
                  allOf(Takes::Numbers), [](const Exprs &x, A a) { return modulo(x[0], x[1], a); },
                  {{"fmod", 0}});
  op.lower = [lower = op.lower](NodeLowering &node) {
    auto magnitude = [&](size_t i) {
      return abs(node.read(i, broadcastIndex(node.resultAxes(), node.shape(i))));
    };
    lower(node);
    if (node.workingKind() == ElemKind::Float64)
      node.require(!(less(0, magnitude(1)) & less(magnitude(1) * 0x1p287, magnitude(0)) &
                     less(magnitude(0), INFINITY)),
                   "a quotient is too large", node.resultShape());
  };
  return op;
}

std::optional<ElemKind> kindNamed(const std::string &name) {
  for (int kind = 0; kind <= static_cast<int>(ElemKind::Float64); ++kind)
    if (nameOf(static_cast<ElemKind>(kind)) == name)
      return static_cast<ElemKind>(kind);
  return std::nullopt;
}

Result<Types> inferCast(const NodeSignature &node) {
  std::optional<ElemKind> kind = kindNamed(node.attributes.text("to"));
  if (!kind)
    return unsupported("there is no kind ", quote(node.attributes.text("to")));
  return Types{Type(*kind, node.operands[0].shape())};
}

void lowerCast(NodeLowering &node) {
  ElemKind kind = node.result().type.kind();
  node.fill(
      cast(kind == ElemKind::Float16 ? ElemKind::Float32 : kind, node.read(0, node.resultAxes())));
}

OpDefs arithmeticOps() {
  using enum Takes;
  return {
      binary("Add", "a + b", Numbers, [](X a, X b) { return a + b; }),
      binary("Sub", "a - b", Numbers, [](X a, X b) { return a - b; }),
      binary("Mul", "a * b", Numbers, [](X a, X b) { return a * b; }),
      binary("Div", "a / b; integers truncate", Numbers, [](X a, X b) { return a / b; }),
      binary("Pow", "a to the power b; integers wrap and truncate", Numbers, power),
      binary("Max", "the larger; NaN if either is", Numbers,
             [](X a, X b) { return select(isNumber(b), maximum(a, b), b); }),
      binary("Min", "the smaller; NaN if either is", Numbers,
             [](X a, X b) { return select(isNumber(b), minimum(a, b), b); }),
      modOp(),
      unary("Abs", "the magnitude", Numbers, abs),
      unary("Neg", "-x", Numbers, [](X x) { return -x; }),
      unary("Sign", "-1, 0 or 1", Numbers,
            [](X x) { return select(less(0, x), 1, select(less(x, 0), -1, x)); }),
      unary("Reciprocal", "1 / x", Floats, [](X x) { return 1 / x; }),
      unary("Sqrt", "the square root", Floats, sqrt),
      unary("Exp", "e to the power x", Floats, exp),
      unary("Log", "the natural logarithm", Floats, log),
      unary("Sin", "the sine", Float32, sin),
      unary("Cos", "the cosine", Float32, cos),
      unary("Erf", "the error function", Float32, erf),
      unary("Floor", "rounds down", Floats, floor),
      unary("Ceil", "rounds up", Floats, ceil),
      unary("Round", "rounds half to even", Floats, roundHalfEven),
  };
}

OpDefs activationOps() {
  using enum Takes;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return {
      unary("Relu", "max(x, 0)", Numbers, [](X x) { return maximum(x, 0); }),
      unary("Sigmoid", "1 / (1 + exp(-x))", Floats, sigmoid),
      unary("Tanh", "the hyperbolic tangent", Float32, tanh),
      unary("Softplus", "log(1 + exp(x))", Floats, softplus),
      unary("Softsign", "x / (1 + abs(x))", Floats, [](X x) { return x / (abs(x) + 1); }),
      unary("Mish", "x * tanh(softplus(x))", Float32, [](X x) { return x * tanh(softplus(x)); }),
      unary("HardSwish", "x * clip(x / 6 + 0.5, 0, 1)", Float32,
            [](X x) { return x * hardSigmoid(x, 1.0F / 6, 0.5F); }),
      binary("PRelu", "a, times b where a is negative", Numbers,
             [](X a, X b) { return select(less(a, 0), a * b, a); }),
      activation("Clip", "x held between min and max", {{"min", -infinity}, {"max", infinity}},
                 clip, Numbers),
      activation("LeakyRelu", "x, times alpha where it is negative", {{"alpha", 0.01F}},
                 [](X x, A a) { return select(less(x, 0), x * a.real("alpha"), x); }),
      activation("HardSigmoid", "clip(alpha * x + beta, 0, 1)", {{"alpha", 0.2F}, {"beta", 0.5F}},
                 [](X x, A a) { return hardSigmoid(x, a.real("alpha"), a.real("beta")); }),
      activation("Swish", "x * sigmoid(alpha * x)", {{"alpha", 1.0F}},
                 [](X x, A a) { return x * sigmoid(x * a.real("alpha")); }),
      activation("Elu", "x, or alpha * (exp(x) - 1) where it is negative", {{"alpha", 1.0F}},
                 [](X x, A a) { return elu(x, x, a.real("alpha")); }),
      activation("Celu", "x, or alpha * (exp(x / alpha) - 1) where it is negative",
                 {{"alpha", 1.0F}},
                 [](X x, A a) { return elu(x, x / a.real("alpha"), a.real("alpha")); }),
      activation("Selu", "gamma * elu(x)", {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
                 [](X x, A a) { return elu(x, x, a.real("alpha")) * a.real("gamma"); }),
      elementwise(
          "Gelu", "x times the normal distribution function, exact or by tanh", 1,
          [](const NodeSignature &node) -> Status {
            QC_TRY(checkFloat32(node));
            return checkChoice(node.attributes, "approximate", {"none", "tanh"});
          },
          [](const Exprs &x, A a) { return gelu(x[0], a); }, {{"approximate", "none"}}),
  };
}

OpDefs logicOps() {
  using enum Takes;
  return {
      binary("Equal", "a == b", Anything, [](X a, X b) { return equal(a, b); }),
      binary("Less", "a < b", Numbers, [](X a, X b) { return less(a, b); }),
      binary("LessOrEqual", "a <= b", Numbers, [](X a, X b) { return lessEqual(a, b); }),
      binary("Greater", "a > b", Numbers, [](X a, X b) { return less(b, a); }),
      binary("GreaterOrEqual", "a >= b", Numbers, [](X a, X b) { return lessEqual(b, a); }),
      unary("IsNaN", "whether x is NaN", Floats, [](X x) { return !isNumber(x); }),
      binary("And", "a and b", Bools, [](X a, X b) { return a & b; }),
      binary("Or", "a or b", Bools, [](X a, X b) { return a | b; }),
      binary("Xor", "a or b, but not both", Bools, [](X a, X b) { return a ^ b; }),
      unary(
          "Not", "not x", Bools, [](X x) { return !x; }, QuantRule::Never),
      elementwise(
          "Where", "b where a holds, and c elsewhere", 3,
          [](const NodeSignature &node) -> Status {
            QC_TRY(checkKind(Bools, node.operands[0].kind()));
            return checkSameKind(dropFront(node.operands, 1));
          },
          [](const Exprs &x, A) { return select(x[0], x[1], x[2]); }),
  };
}

OpDefs conversionOps() {
  using enum Takes;
  return {
      unary("Identity", "x", Anything, unchanged, QuantRule::PassesThrough),
      unary("Quantize", "float32 to codes", Float32, unchanged, QuantRule::Converts),
      unary("Dequantize", "codes to float32", Float32, unchanged, QuantRule::Converts),
      unary("Rescale", "Dequantize, then Quantize", Float32, unchanged, QuantRule::Converts),
      {"Cast",
       "x as another kind; floats truncate and saturate",
       1,
       1,
       {required("to", "")},
       QuantRule::Never,
       inferCast,
       lowerCast},
  };
}

} // namespace

OpDefs elementwiseOps() {
  return joined(joined(arithmeticOps(), activationOps()), joined(logicOps(), conversionOps()));
}

} // namespace qc
