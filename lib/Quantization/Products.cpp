#include "Products.h"

#include "qc/Transforms/Transforms.h"

#include <ranges>

namespace qc {

size_t factorCount(const Node &node) {
  if (node.is("Attention"))
    return 3;
  return node.op->rule == QuantRule::Multiplies ? 2 : 0;
}

std::optional<std::string> findObstacle(const Graph &graph, const Node &product) {
  // Attention's mask stays float, and may hold infinities.
  for (ValueId operand : product.operands | std::views::take(3)) {
    if (graph.type(operand).kind() != ElemKind::Float32)
      return concat("it multiplies ", graph.type(operand).kind(), " values");
    const Tensor *constant = graph.constant(operand);
    if (constant && constant->size() == 0)
      return "it has no weights";
    if (constant && !isFinite(*constant))
      return concat(quote(graph.value(operand).name), " holds NaN or an infinity");
  }
  return {};
}

std::optional<int> evenlyReadAxis(const Graph &graph, const Node &product) {
  const Type &input = graph.type(product.operands[0]);
  if (product.is("FullyConnected"))
    return input.rank() - 1;
  if (!product.is("Conv"))
    return {};
  Ints dilations = product.attributes.integers("dilations");
  dilations.resize(input.rank() - 2, 1);
  for (int i = 2; i < input.rank(); ++i) {
    int64_t reach = (graph.type(product.operands[1]).dim(i).value() - 1) * dilations[i - 2];
    if (input.dim(i).isConstant() && input.dim(i).value() <= reach)
      return {};
  }
  return 1;
}

WorkCounter::WorkCounter(const Graph &root) {
  for (ValueId input : root.inputs())
    if (root.type(input).rank() > 0)
      root.type(input).dim(0).collectSymbols(batchSizes_);
  for (const Node &node : root.nodes()) {
    if (!node.is("Conv") && !node.is("FullyConnected"))
      continue;
    Shape rows = root.type(node.result()).shape();
    rows.erase(node.is("Conv") ? rows.begin() + 1 : rows.end() - 1);
    lengthenFor(rows);
  }
}

void WorkCounter::lengthenFor(const Shape &rows) {
  constexpr double leastRows = 32;
  constexpr int64_t longest = 1 << 20;
  while (countOf(rows) < leastRows && countAt(rows, longest) >= leastRows)
    length_ *= 2;
}

double WorkCounter::multiplyAddsOf(const Graph &graph, const Node &product) const {
  Shape factors = graph.type(product.result()).shape();
  const Type &first = graph.type(product.operands[0]);
  const Type &second = graph.type(product.operands[1]);
  if (product.is("Attention"))
    factors.back() = (factors.back() + first.shape().back()) * second.dim(second.rank() - 2);
  else
    factors.push_back(product.op->productsPerOutput(first.real(), second.real()));
  return countOf(factors);
}

double WorkCounter::shareOfValues(const Graph &graph, const Node &attention) const {
  double ofKeys = countOf({graph.type(attention.operands[1]).shape().back()});
  double ofValues = countOf({graph.type(attention.operands[2]).shape().back()});
  return ofValues / std::max(ofKeys + ofValues, 1.0);
}

double WorkCounter::roundsOf(const Node &node) const {
  return node.is("Loop") ? countOf(node.attributes.shape("trips")) : 1;
}

double WorkCounter::countAt(const Shape &factors, int64_t length) const {
  std::set<std::string> names;
  for (const Dim &factor : factors)
    factor.collectSymbols(names);
  DimBindings sizes;
  for (const std::string &name : names)
    sizes[name] = batchSizes_.contains(name) ? 1 : length;
  double count = 1;
  for (int64_t factor : extentsOf(bindShape(factors, sizes)))
    count *= static_cast<double>(std::max<int64_t>(factor, 0));
  return count;
}

} // namespace qc
