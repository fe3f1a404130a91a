#include "RoughFunctions.h"

#include "qc/Kernel/Math.h"
#include "qc/Kernel/QuantizedMath.h"

#include <array>
#include <cmath>

namespace qc {
namespace {

using Cubic = std::array<double, 4>;

/// Each function is a polynomial to a power of two, fitted for the least largest error.
Expr squared(Expr x, int times) {
  while (times-- > 0)
    x = x * x;
  return x;
}

Expr valueOf(const Cubic &c, const Expr &x) { return ((x * c[3] + c[2]) * x + c[1]) * x + c[0]; }

/// Within 1.2e-4. The floor under the root of exp(-x) keeps its power a normal number.
Expr roughSwish(const Expr &x) {
  constexpr Cubic root = {1, -6.25069644e-02, 1.96298643e-03, -3.98934816e-05};
  return x / (squared(maximum(valueOf(root, x), 0.25), 4) + 1);
}

/// Within 3e-4: max(x, 0), less |x| times the distribution's tail beyond |x|.
Expr roughGelu(const Expr &x, bool isByTanh) {
  constexpr Cubic exact = {0.916872833, -0.0889844539, -0.0384469561, 0.00481172479};
  constexpr Cubic byTanh = {0.916915264, -0.0896567917, -0.0371096379, 0.00426310735};
  Expr distance = minimum(abs(x), 5);
  return maximum(x, 0) - distance * squared(valueOf(isByTanh ? byTanh : exact, distance), 3);
}

/// `top` * exp(x). Up to x = 0 it is within 1.1e-4 of `top`, and down to x = -7 within 2% of its
/// own size, since many small weights may err alike. It rises from 0 on, and is nearly zero for
/// NaN.
Expr roughExp(const Expr &x, double top) {
  constexpr int squarings = 5;
  for (int i = 0; i < squarings; ++i)
    top = std::sqrt(top);
  Expr root = squared(maximum(0, x + 34.0582793), 1) + 1021.90290;
  return squared(root * (4.58321116e-4 * top), squarings);
}

bool isBytes(const Type &type) { return type.isQuantized() && sizeOf(type.kind()) == 1; }

/// As attention's weights are: codes whose highest stands for 1.
bool isCodesUpToOne(const Type &type) {
  if (!type.isQuantized() || sizeOf(type.kind()) > 2 || type.quantization().axis)
    return false;
  const Quantization &grid = type.quantization();
  return std::abs(grid.scales[0] * (grid.highestCode() - grid.offsets[0]) - 1) < 1e-6F;
}

/// Rounding either side to 8 bits adds far more error than these forms do.
bool multipliesBytes(const Type &a, const Type &b) {
  return a.isQuantized() && b.isQuantized() && (isBytes(a) || isBytes(b));
}

/// Scales, biases and masks may lie between, in up to `steps` nodes.
bool comesFromByteProduct(const Graph &graph, ValueId value, int steps = 5) {
  const Node *maker = graph.producer(value);
  if (!maker || graph.type(value).kind() != ElemKind::Float32)
    return false;
  if (maker->op->rule == QuantRule::Multiplies)
    return multipliesBytes(graph.type(maker->operands[0]), graph.type(maker->operands[1]));
  bool handsOn = maker->is("Add") || maker->is("Sub") || maker->is("Mul") || maker->is("Where");
  return handsOn && steps > 0 && std::ranges::any_of(maker->operands, [&](ValueId operand) {
           return comesFromByteProduct(graph, operand, steps - 1);
         });
}

void fillWithPowers(NodeLowering &node, const Expr &x) {
  const Quantization &grid = node.result().type.quantization();
  Expr code = roundToCode(roughExp(x, grid.highestCode() - grid.offsets[0]),
                          Expr::number(ElemKind::Int32, grid.offsets[0]), grid.storage);
  node.add(
      {.extents = node.resultShape(), .stores = {{node.result().buffer, node.resultAxes(), code}}});
}

} // namespace

bool lowerRoughly(const Graph &graph, NodeLowering &node) {
  const Node &op = node.node();
  bool hasForm = (op.is("Swish") && op.attributes.real("alpha") == 1) || op.is("Gelu") ||
                 (op.is("Exp") && isCodesUpToOne(node.result().type));
  if (!hasForm || !comesFromByteProduct(graph, op.operands[0]))
    return false;
  Expr x = node.read(0, node.resultAxes());
  if (op.is("Gelu"))
    node.fill(roughGelu(x, op.attributes.text("approximate") == "tanh"));
  else if (op.is("Swish"))
    node.fill(roughSwish(x));
  else
    fillWithPowers(node, x);
  return true;
}

} // namespace qc
