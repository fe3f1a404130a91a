#include "ChannelAxes.h"

namespace qc {
namespace {

std::optional<int> axisBesideProduct(const Node &product, const Type &type) {
  int axis = product.is("Conv") || product.is("ConvTranspose") ? 1 : type.rank() - 1;
  return axis >= 0 && type.dim(axis).isConstant() ? std::optional(axis) : std::nullopt;
}

bool keepsAxis(const Node &node, const Type &operand, const Type &result, int axis) {
  return !node.is("Transpose") && operand.rank() == result.rank() &&
         result.dim(axis).isConstant() &&
         (node.is("Concat") || node.is("Slice") || operand.dim(axis) == result.dim(axis));
}

} // namespace

std::vector<std::optional<int>> findChannelAxes(const Graph &graph) {
  std::vector<std::optional<int>> axes(graph.values().size());
  for (const Node &node : graph.nodes())
    if (node.op->rule == QuantRule::Multiplies)
      for (ValueId value : {node.result(), node.operands[0]})
        axes[indexOf(value)] = axisBesideProduct(node, graph.type(value));
  for (const Node &node : graph.nodes()) {
    std::optional<int> &found = axes[indexOf(node.result())];
    for (ValueId operand : node.operands) {
      std::optional<int> axis = axes[indexOf(operand)];
      if (!found && axis && keepsAxis(node, graph.type(operand), graph.type(node.result()), *axis))
        found = axis;
    }
  }
  return axes;
}

} // namespace qc
