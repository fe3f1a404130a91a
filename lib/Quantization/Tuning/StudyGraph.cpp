#include "Tuning/StudyGraph.h"

#include "Products.h"
#include "Tuning/Gradients.h"
#include "qc/Graph/Builder.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

/// Puts an Identity before each factor of a product, where the gradient through that product alone
/// then shows.
class Marker {
public:
  Marker(const Graph &graph, std::span<const Site> sites, const Equalized &equalized)
      : names(sites.size()) {
    for (size_t index = 0; index < sites.size(); ++index) {
      const Site &site = sites[index];
      if (site.graph != &graph || site.isFixed)
        continue;
      siteOfNode_[site.node] = index;
      // The other readers of a convolution's input mostly take its codes too.
      auto scaled = equalized.tensors.find(site.factor(0).name);
      if (site.node->is("Conv") && !site.factor(0).constant &&
          (scaled == equalized.tensors.end() || scaled->second.isRestored))
        sharers_.emplace(site.node->operands[0], site.node);
    }
  }

  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    auto site = siteOfNode_.find(&node);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      ValueId operand = node.operands[i];
      if (site != siteOfNode_.end() && i < factorCount(node) &&
          !rewriter.source().constant(operand)) {
        spec.operands[i] = QC_TRY(markerOf(rewriter, &node, i));
        names[site->second][i] = rewriter.target().value(spec.operands[i]).name;
      } else if (factorCount(node) == 0 && sharers_.contains(operand)) {
        spec.operands[i] = QC_TRY(markerOf(rewriter, sharers_.at(operand), 0));
      }
    }
    return rewriter.copy(node, std::move(spec));
  }

  /// By site and by the position of the operand.
  std::vector<std::map<size_t, std::string>> names;

private:
  Result<ValueId> markerOf(Rewriter &rewriter, const Node *product, size_t position) {
    if (auto found = markers_.find({product, position}); found != markers_.end())
      return found->second;
    std::string name = freshName(rewriter, concat("factor ", markers_.size()));
    return markers_[{product, position}] = QC_TRY(rewriter.target().addNode(
               {"Identity", {rewriter.mapped(product->operands[position])}, {}, {}, {name}}));
  }

  std::unordered_map<const Node *, size_t> siteOfNode_;
  std::map<ValueId, const Node *> sharers_;
  std::map<std::pair<const Node *, size_t>, ValueId> markers_;
};

Result<Gradients> addSeeds(Graph &graph, std::span<const std::string> parts) {
  Gradients seeds(graph.values().size());
  for (size_t i = 0; i < parts.size(); ++i) {
    ValueId part = *graph.findValue(parts[i]);
    std::string name = concat("seed ", i);
    while (graph.findValue(name))
      name += '_';
    seeds[indexOf(part)] = QC_TRY(graph.addInput(name, graph.type(part)));
  }
  return seeds;
}

/// Only what an output needs is computed, so one element of each gradient becomes one.
Status keepComputed(Graph &graph, const std::set<ValueId> &values) {
  Builder b(graph);
  ValueIds corners;
  for (ValueId value : values) {
    Shape sizes = graph.type(value).shape();
    for (Dim &size : sizes)
      size = min(size, 1);
    ValueId corner =
        b.op("Slice", {value},
             {{"starts", Shape(sizes.size())}, {"sizes", sizes}, {"steps", Ints(sizes.size(), 1)}});
    corners.push_back(b.reshape(corner, {elementCount(sizes)}));
  }
  std::string name = "corners";
  while (std::ranges::count(graph.outputs(), name, &Output::name) != 0)
    name += '_';
  if (!corners.empty())
    b.output(name, b.concat(corners, 0));
  return b.status();
}

std::optional<ValueId> attentionWeightsOf(const Graph &graph, ValueId result) {
  const Node *last = graph.producer(result);
  return last && last->is("MatMul") ? std::optional(last->operands[0]) : std::nullopt;
}

} // namespace

Result<StudyGraph> makeStudyGraph(const Graph &graph, std::span<const Site> sites,
                                  const Equalized &equalized, std::span<const std::string> parts) {
  Marker marker(graph, sites, equalized);
  StudyGraph study{QC_TRY(
      expandComposites(QC_TRY(Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) {
        return marker.rewrite(rewriter, node);
      }))))};
  Graph &extended = study.graph;
  ValueIds wanted;
  for (const auto &ofSite : marker.names)
    for (const auto &[position, name] : ofSite)
      wanted.push_back(*extended.findValue(name));
  Gradients gradients = addGradients(extended, QC_TRY(addSeeds(extended, parts)), wanted);

  std::set<ValueId> watched;
  auto watch = [&](const std::string &name, std::optional<ValueId> where) {
    std::optional<ValueId> gradient = where ? gradients[indexOf(*where)] : std::nullopt;
    if (gradient)
      watched.insert(*gradient);
    return Watch{name, gradient ? extended.value(*gradient).name : ""};
  };
  for (size_t index = 0; index < sites.size(); ++index) {
    const Site &site = sites[index];
    SiteWatches &watches = study.sites.emplace_back();
    for (const auto &[position, name] : marker.names[index])
      watches.factors[position] = watch(site.factor(position).name, extended.findValue(name));
    if (watches.factors.empty())
      continue;
    ValueId result = *extended.findValue(graph.value(site.node->result()).name);
    if (site.hasWeights())
      watches.result = watch({}, result);
    else if (auto weights = attentionWeightsOf(extended, result);
             weights && site.node->is("Attention"))
      watches.attentionWeights = watch(extended.value(*weights).name, weights);
  }
  QC_TRY(keepComputed(extended, watched));
  return study;
}

} // namespace qc
