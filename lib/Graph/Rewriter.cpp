#include "qc/Graph/Rewriter.h"

namespace qc {
namespace {

std::vector<bool> neededValues(const Graph &graph) {
  std::vector<bool> isNeeded(graph.values().size());
  for (const Output &output : graph.outputs())
    isNeeded[indexOf(output.value)] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
    if (std::ranges::any_of(node->results, [&](ValueId id) { return isNeeded[indexOf(id)]; }))
      for (const ValueIds &ids : {node->operands, node->results})
        for (ValueId id : ids)
          isNeeded[indexOf(id)] = true;
  for (ValueId input : graph.inputs())
    isNeeded[indexOf(input)] = true;
  return isNeeded;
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
  return Rewriter::run(
      graph,
      [&](Rewriter &rewriter, const Node &node) {
        NodeSpec spec = rewriter.mappedSpec(node);
        for (auto &[name, attribute] : spec.attributes)
          if (auto *shape = std::get_if<Shape>(&attribute))
            *shape = bindShape(*shape, bindings);
        return rewriter.copy(node, std::move(spec));
      },
      [&](Graph &target, const Value &input) {
        return target.addInput(input.name,
                               input.type.withShape(bindShape(input.type.shape(), bindings)));
      });
}

} // namespace qc
