#include "qc/Graph/Rewriter.h"

#include "qc/Graph/Builder.h"

#include <ranges>

namespace qc {
namespace {

void collectSizesUsedBy(const Node &node, std::set<std::string> &names) {
  for (const auto &[name, attribute] : node.attributes)
    if (const auto *shape = std::get_if<Shape>(&attribute))
      for (const Dim &dim : *shape)
        dim.collectSymbols(names);
  for (const std::shared_ptr<const Graph> &body : node.bodies)
    for (const Node &inner : body->nodes())
      collectSizesUsedBy(inner, names);
}

/// A node that finds a size is needed for that size, even if nothing reads its results.
std::vector<bool> neededValues(const Graph &graph) {
  std::vector<bool> isNeeded(graph.values().size());
  for (const Output &output : graph.outputs())
    isNeeded[indexOf(output.value)] = true;
  std::set<std::string> usedSizes;
  for (const Node &node : std::views::reverse(graph.nodes())) {
    if (std::ranges::none_of(node.results, [&](ValueId id) { return isNeeded[indexOf(id)]; }) &&
        !(node.attributes.contains("count_name") &&
          usedSizes.contains(node.attributes.text("count_name"))))
      continue;
    collectSizesUsedBy(node, usedSizes);
    for (const ValueIds &ids : {node.operands, node.results})
      for (ValueId id : ids)
        isNeeded[indexOf(id)] = true;
  }
  for (ValueId input : graph.inputs())
    isNeeded[indexOf(input)] = true;
  return isNeeded;
}

Result<Graph> substituteDims(const Graph &graph, DimSubstitutions replacements) {
  auto substituted = [&](Shape shape) {
    for (Dim &dim : shape)
      dim = dim.substitute(replacements);
    return shape;
  };
  return Rewriter::run(
      graph,
      [&](Rewriter &rewriter, const Node &node) -> Status {
        NodeSpec spec = rewriter.mappedSpec(node);
        for (auto &[name, attribute] : spec.attributes)
          if (auto *shape = std::get_if<Shape>(&attribute))
            *shape = substituted(*shape);
        QC_TRY(transformBodies(
            spec, [&](const Graph &body) { return substituteDims(body, replacements); }));
        QC_TRY(rewriter.copy(node, std::move(spec)));
        // The range of a size that depends on data follows from the node's operands.
        for (ValueId result : node.results)
          for (const Dim &dim : rewriter.target().type(rewriter.mapped(result)).shape())
            if (Dim::Parts parts = dim.parts(); parts.form == Dim::Form::Symbol)
              replacements.emplace(parts.name, dim);
        return {};
      },
      [&](Graph &target, const Value &input) {
        return target.addInput(input.name, input.type.withShape(substituted(input.type.shape())));
      });
}

/// The node that computes each result is added once more, under the result's own name and type.
Status expandNode(Rewriter &rewriter, const Node &node) {
  NodeSpec spec = rewriter.mappedSpec(node);
  Graph &target = rewriter.target();
  size_t firstNode = target.nodes().size();
  Builder builder(target);
  ValueIds results = node.op->expand(builder, spec.operands, spec.attributes);
  QC_TRY(builder.status().within(rewriter.source().describe(node)));
  for (size_t i = 0; i < results.size(); ++i) {
    const Node *last = target.producer(results[i]);
    bool isOwn = last && target.value(results[i]).producer >= firstNode &&
                 last->results.size() == 1 && last->op->rule != QuantRule::Never &&
                 last->op->rule != QuantRule::Converts && !target.type(results[i]).isQuantized();
    NodeSpec renamed = isOwn ? target.specOf(*last) : NodeSpec{"Identity", {results[i]}};
    renamed.name = i == 0 ? spec.name : "";
    renamed.resultNames = {spec.resultNames[i]};
    renamed.quantization = i == 0 ? spec.quantization : std::nullopt;
    rewriter.replace(node.results[i], QC_TRY(target.addNode(std::move(renamed))));
  }
  return {};
}

} // namespace

Rewriter::Rewriter(const Graph &source) : source_(source), counterparts_(source.values().size()) {
  target_.name = source.name;
  target_.metadata = source.metadata;
}

Result<Graph> Rewriter::run(const Graph &source, const NodeRule &nodeRule,
                            const InputRule &inputRule) {
  Rewriter rewriter(source);
  QC_TRY(rewriter.build(nodeRule, inputRule));
  std::vector<bool> isNeeded = neededValues(rewriter.target_);
  if (std::ranges::count(isNeeded, false) == 0)
    return std::move(rewriter.target_);
  Rewriter pruner(rewriter.target_);
  QC_TRY(pruner.build(
      [&](Rewriter &self, const Node &node) {
        return isNeeded[indexOf(node.result())] ? self.copy(node) : Status();
      },
      {}));
  return std::move(pruner.target_);
}

Status Rewriter::build(const NodeRule &nodeRule, const InputRule &inputRule) {
  for (ValueId id : source_.inputs()) {
    const Value &input = source_.value(id);
    replace(id, QC_TRY(inputRule ? inputRule(target_, input)
                                 : target_.addInput(input.name, input.type)));
  }
  for (const Node &node : source_.nodes())
    QC_TRY(nodeRule(*this, node));
  for (const Output &output : source_.outputs())
    QC_TRY(target_.addOutput(output.name, mapped(output.value)));
  return {};
}

ValueId Rewriter::mapped(ValueId old) {
  std::optional<ValueId> &counterpart = counterparts_[indexOf(old)];
  if (!counterpart && source_.constant(old))
    counterpart = target_.addConstant(source_.value(old).name, *source_.constant(old));
  // A rule that forgot a result is reported by the graph, which refuses this id.
  return counterpart.value_or(ValueId{-1});
}

NodeSpec Rewriter::mappedSpec(const Node &node) {
  NodeSpec spec = source_.specOf(node);
  for (ValueId &operand : spec.operands)
    operand = mapped(operand);
  return spec;
}

Status Rewriter::copy(const Node &node, NodeSpec spec) {
  const ValueIds &results = target_.producer(QC_TRY(target_.addNode(std::move(spec))))->results;
  for (size_t i = 0; i < std::min(results.size(), node.results.size()); ++i)
    replace(node.results[i], results[i]);
  return {};
}

Result<Graph> bindDims(const Graph &graph, const DimBindings &bindings) {
  return substituteDims(graph, {bindings.begin(), bindings.end()});
}

Result<Graph> boundDims(const Graph &graph, const DimRanges &ranges) {
  DimSubstitutions replacements;
  for (const auto &[name, range] : ranges) {
    if (range.lowest < 0 || range.lowest > range.highest)
      return invalidInput("dimension ", quote(name), " cannot range from ", range.lowest, " to ",
                          range.highest);
    replacements[name] =
        range.lowest == range.highest ? Dim(range.lowest) : Dim::symbol(name, range);
  }
  // The graph's formulas may count on the least size that an open range has.
  for (ValueId input : graph.inputs())
    for (const Dim &dim : graph.type(input).shape()) {
      Dim::Parts had = dim.parts();
      auto asked = ranges.find(had.name);
      if (had.form != Dim::Form::Symbol || had.range.highest != DimRange::unbounded ||
          asked == ranges.end() || asked->second.lowest >= had.range.lowest)
        continue;
      if (asked->second.highest < had.range.lowest)
        return invalidInput("dimension ", quote(had.name), " must be at least ", had.range.lowest);
      replacements[had.name] = Dim::symbol(had.name, {had.range.lowest, asked->second.highest});
    }
  return substituteDims(graph, std::move(replacements));
}

Result<Graph> expandComposites(const Graph &graph,
                               const std::function<bool(const Node &)> &shouldExpand) {
  auto isPicked = [&](const Node &node) {
    return node.op->expand && (!shouldExpand || shouldExpand(node));
  };
  if (std::ranges::none_of(
          graph.nodes(), [&](const Node &node) { return isPicked(node) || !node.bodies.empty(); }))
    return graph;
  Graph expanded = QC_TRY(Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) -> Status {
    if (isPicked(node))
      return expandNode(rewriter, node);
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(
        spec, [&](const Graph &body) { return expandComposites(body, shouldExpand); }));
    return rewriter.copy(node, std::move(spec));
  }));
  return std::ranges::any_of(expanded.nodes(), isPicked) ? expandComposites(expanded, shouldExpand)
                                                         : expanded;
}

Status transformBodies(NodeSpec &spec,
                       const std::function<Result<Graph>(const Graph &)> &transform) {
  for (std::shared_ptr<const Graph> &body : spec.bodies)
    body = std::make_shared<const Graph>(QC_TRY(transform(*body)));
  return {};
}

} // namespace qc
