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

bool onlyRearranges(const Node &node) {
  return node.is("Reshape") || node.is("Transpose") || node.is("Identity") || node.is("Cast");
}

} // namespace

std::vector<OutputPart> findOutputParts(const Graph &graph) {
  std::vector<Reach> reaches = reachOfProducts(graph);
  std::vector<OutputPart> parts;
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    ValueIds open = {graph.outputs()[output].value};
    std::set<ValueId> seen;
    while (!open.empty()) {
      ValueId value = open.back();
      open.pop_back();
      if (reaches[indexOf(value)] == Reach::None || !seen.insert(value).second)
        continue;
      const Node *source = graph.producer(value);
      if (reaches[indexOf(value)] == Reach::Smooth) {
        parts.push_back({output, value});
        while (source && onlyRearranges(*source))
          source = graph.producer(source->operands[0]);
        if (!source || !source->is("Concat"))
          continue;
      }
      open.insert(open.end(), source->operands.rbegin(), source->operands.rend());
    }
  }
  return parts;
}

} // namespace qc
