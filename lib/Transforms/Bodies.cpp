// Simplifies branches and loops, and keeps the names in their bodies apart.
#include "Passes.h"

#include <unordered_set>

namespace qc {
namespace {

class NameSeparator {
public:
  explicit NameSeparator(const Graph &root) {
    for (const Value &value : root.values())
      if (!value.constant)
        taken_.insert(value.name);
  }

  Status copy(Rewriter &rewriter, const Node &node, NodeSpec spec) {
    QC_TRY(transformBodies(spec, [&](const Graph &body) { return rename(body); }));
    return rewriter.copy(node, std::move(spec));
  }

private:
  Result<Graph> rename(const Graph &body) {
    std::string suffix = concat("_", ++bodyCount_);
    auto claim = [&](const std::string &wanted) {
      std::string name = wanted;
      while ((name != wanted && body.findValue(name)) || !taken_.insert(name).second)
        name += suffix;
      return name;
    };
    return Rewriter::run(
        body,
        [&](Rewriter &rewriter, const Node &node) {
          NodeSpec spec = rewriter.mappedSpec(node);
          std::ranges::transform(spec.resultNames, spec.resultNames.begin(), claim);
          return copy(rewriter, node, std::move(spec));
        },
        [&](Graph &target, const Value &input) {
          return target.addInput(claim(input.name), input.type);
        });
  }

  std::unordered_set<std::string> taken_;
  int64_t bodyCount_ = 0;
};

} // namespace

Result<ValueIds> inlineBody(Rewriter &rewriter, const Graph &body,
                            std::span<const ValueId> operands) {
  Graph &target = rewriter.target();
  std::vector<ValueId> counterparts(body.values().size());
  for (size_t i = 0; i < body.values().size(); ++i)
    if (const Value &value = body.values()[i]; value.constant)
      counterparts[i] = target.addConstant(freshName(rewriter, value.name), *value.constant);
  for (size_t i = 0; i < body.inputs().size(); ++i)
    counterparts[indexOf(body.inputs()[i])] = operands[i];
  for (const Node &inner : body.nodes()) {
    NodeSpec copy = body.specOf(inner);
    for (ValueId &operand : copy.operands)
      operand = counterparts[indexOf(operand)];
    for (std::string &name : copy.resultNames)
      name = freshName(rewriter, name);
    const Node *added = target.producer(QC_TRY(target.addNode(std::move(copy))));
    for (size_t i = 0; i < inner.results.size(); ++i)
      counterparts[indexOf(inner.results[i])] = added->results[i];
  }
  ValueIds results;
  for (const Output &output : body.outputs())
    results.push_back(counterparts[indexOf(output.value)]);
  return results;
}

Status inlineBranch(Rewriter &rewriter, const Node &node, const NodeSpec &spec) {
  bool holds = rewriter.target().constant(spec.operands[0])->values<bool>()[0];
  ValueIds results = QC_TRY(
      inlineBody(rewriter, *spec.bodies[holds ? 0 : 1], std::span(spec.operands).subspan(1)));
  for (size_t i = 0; i < node.results.size(); ++i)
    rewriter.replace(node.results[i], results[i]);
  return {};
}

Status sinkConstants(const Graph &graph, NodeSpec &spec, bool &changed) {
  // A loop's body takes the round in the place of the condition, and a branch's takes neither.
  bool isLoop = spec.op == "Loop";
  size_t firstFixed = isLoop ? 1 + spec.attributes.integer("carried") : 1;
  auto constantAt = [&](size_t position) {
    return position >= firstFixed ? graph.constant(spec.operands[position]) : nullptr;
  };
  ValueIds kept;
  for (size_t position = 0; position < spec.operands.size(); ++position)
    if (!constantAt(position))
      kept.push_back(spec.operands[position]);
  if (kept.size() == spec.operands.size())
    return {};
  changed = true;
  QC_TRY(transformBodies(spec, [&](const Graph &body) {
    size_t position = isLoop ? 0 : 1;
    return Rewriter::run(
        body, [](Rewriter &rewriter, const Node &node) { return rewriter.copy(node); },
        [&](Graph &target, const Value &input) -> Result<ValueId> {
          if (const Tensor *constant = constantAt(position++))
            return target.addConstant(input.name, *constant);
          return target.addInput(input.name, input.type);
        });
  }));
  spec.operands = std::move(kept);
  return {};
}

Result<Graph> separateNames(Graph graph) {
  if (std::ranges::all_of(graph.nodes(), [](const Node &node) { return node.bodies.empty(); }))
    return graph;
  NameSeparator separator(graph);
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) {
    return separator.copy(rewriter, node, rewriter.mappedSpec(node));
  });
}

void forEachGraph(const Graph &graph, const std::function<void(const Graph &)> &visit) {
  visit(graph);
  for (const Node &node : graph.nodes())
    for (const std::shared_ptr<const Graph> &body : node.bodies)
      forEachGraph(*body, visit);
}

} // namespace qc
