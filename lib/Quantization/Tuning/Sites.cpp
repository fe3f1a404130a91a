#include "Tuning/Sites.h"

#include "Products.h"
#include "qc/Kernel/Kernel.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

void addSites(const Graph &graph, double rounds, const WorkCounter &counter,
              const NodeSet &keptNodes, std::vector<Site> &sites) {
  for (const Node &node : graph.nodes()) {
    if (factorCount(node) > 0)
      sites.push_back({&graph, &node, rounds * counter.multiplyAddsOf(graph, node),
                       keptNodes.contains(&node) || findObstacle(graph, node)});
    for (const std::shared_ptr<const Graph> &body : node.bodies)
      addSites(*body, rounds * counter.roundsOf(node), counter, keptNodes, sites);
  }
}

} // namespace

std::vector<size_t> Site::computedFactors() const {
  std::vector<size_t> positions;
  for (size_t position = 0; position < factorCount(*node); ++position)
    if (!factor(position).constant)
      positions.push_back(position);
  return positions;
}

int64_t Site::gatedPositions() const {
  const Node *maker = graph->producer(node->operands[0]);
  // Equalization may have put a shift and factors in between.
  for (int steps = 0; steps < 2 && maker && (maker->is("Mul") || maker->is("Sub")) &&
                      graph->constant(maker->operands[1]);
       ++steps)
    maker = graph->producer(maker->operands[0]);
  if (!node->is("Conv") || !maker || !maker->is("Mul"))
    return 1;
  auto sizeOfValue = [&](ValueId id) { return product(typicalExtents(graph->type(id).shape())); };
  ValueId gate = std::ranges::min(maker->operands, {}, sizeOfValue);
  return graph->constant(gate)
             ? 1
             : sizeOfValue(maker->result()) / std::max<int64_t>(sizeOfValue(gate), 1);
}

Rows rowsOf(const Graph &root, std::span<const Site> sites, bool hasStates) {
  if (std::ranges::any_of(sites, [](const Site &site) { return site.node->is("Attention"); }))
    return Rows::Uneven;
  bool hasLoop = false;
  forEachGraph(root, [&](const Graph &graph) {
    hasLoop |= std::ranges::any_of(graph.nodes(), [](const Node &node) { return node.is("Loop"); });
  });
  if (hasStates || hasLoop)
    return Rows::Swinging;
  // A transformer's feed-forward block also serves without attention, as in ConvNeXt.
  auto widensNormalizedRows = [](const Site &site) {
    const Node *maker = site.graph->producer(site.node->operands[0]);
    return site.node->is("FullyConnected") && site.factor(0).type.rank() > 2 && maker &&
           maker->is("LayerNormalization") &&
           (site.factor(1).type.dim(0) - site.factor(1).type.dim(1)).bounds().lowest > 0;
  };
  return std::ranges::any_of(sites, widensNormalizedRows) ? Rows::Uneven : Rows::Alike;
}

std::vector<Site> findSites(const Graph &root, const NodeSet &keptNodes) {
  std::vector<Site> sites;
  addSites(root, 1, WorkCounter(root), keptNodes, sites);
  return sites;
}

} // namespace qc
