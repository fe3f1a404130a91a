#include "Tuning/Sites.h"

#include "Products.h"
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

Rows rowsOf(const Graph &root, std::span<const Site> sites, bool hasStates) {
  if (std::ranges::any_of(sites, [](const Site &site) { return site.node->is("Attention"); }))
    return Rows::Uneven;
  bool hasLoop = false;
  forEachGraph(root, [&](const Graph &graph) {
    hasLoop |= std::ranges::any_of(graph.nodes(), [](const Node &node) { return node.is("Loop"); });
  });
  return hasStates || hasLoop ? Rows::Swinging : Rows::Alike;
}

std::vector<Site> findSites(const Graph &root, const NodeSet &keptNodes) {
  std::vector<Site> sites;
  addSites(root, 1, WorkCounter(root), keptNodes, sites);
  return sites;
}

} // namespace qc
