#include "OutputParts.h"

#include "Products.h"

namespace qc {
namespace {

enum class Reach { None, Smooth, Decided };

std::vector<Reach> reachOfProducts(const Graph &graph) {
  std::vector<Reach> reaches(graph.values().size());
  for (const Node &node : graph.nodes()) {
    Reach reach = Reach::None;
    for (ValueId operand : node.operands)
      reach = std::max(reach, reaches[indexOf(operand)]);
    // Choosing between computed values mostly spells a continuous function, such as a clamp.
    if (node.is("Where") && std::max(reaches[indexOf(node.operands[1])],
                                     reaches[indexOf(node.operands[2])]) == Reach::Smooth)
      reach = Reach::Smooth;
    // A lookup may read a table that is stored in codes.
    bool looksUp = node.is("Gather") && graph.constant(node.operands[0]) && reach == Reach::None;
    if (factorCount(node) > 0 || !node.bodies.empty() || looksUp || node.is("EmbeddingBag"))
      reach = Reach::Smooth;
    for (ValueId result : node.results) {
      bool decides = !isFloat(graph.type(result).real().kind()) && reach != Reach::None;
      reaches[indexOf(result)] = !decides ? reach : looksUp ? Reach::None : Reach::Decided;
    }
  }
  return reaches;
}

/// The Concat from whose result `value` is made by only moving elements or changing each alone.
/// Clears `isMoved` in the second case.
const Node *joinOf(const Graph &graph, const std::vector<Reach> &reaches, ValueId value,
                   bool &isMoved) {
  for (const Node *node = graph.producer(value); node; node = graph.producer(value)) {
    if (node->is("Concat"))
      return node;
    std::set<ValueId> reached;
    for (ValueId operand : node->operands)
      if (reaches[indexOf(operand)] != Reach::None && isFloat(graph.type(operand).real().kind()))
        reached.insert(operand);
    if (reached.size() != 1 || factorCount(*node) > 0 || !node->bodies.empty())
      break;
    bool keepsShape = graph.type(*reached.begin()).shape() == graph.type(value).shape();
    if (node->op->rule != QuantRule::PassesThrough &&
        (!keepsShape || node->attributes.contains("axis")))
      break;
    isMoved &= node->op->rule == QuantRule::PassesThrough;
    value = *reached.begin();
  }
  return nullptr;
}

} // namespace

std::vector<OutputPart> findOutputParts(const Graph &graph) {
  std::vector<Reach> reaches = reachOfProducts(graph);
  std::vector<OutputPart> parts;
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    std::vector<std::pair<ValueId, bool>> open = {{graph.outputs()[output].value, true}};
    std::set<ValueId> seen;
    while (!open.empty()) {
      auto [value, isMoved] = open.back();
      open.pop_back();
      if (reaches[indexOf(value)] == Reach::None || !seen.insert(value).second)
        continue;
      const Node *source = graph.producer(value);
      isMoved &= reaches[indexOf(value)] == Reach::Smooth;
      if (reaches[indexOf(value)] == Reach::Smooth) {
        parts.push_back({output, value, isMoved});
        source = joinOf(graph, reaches, value, isMoved);
      }
      for (size_t i = source ? source->operands.size() : 0; i-- > 0;)
        open.emplace_back(source->operands[i], isMoved);
    }
  }
  return parts;
}

} // namespace qc
