// Turns a float16 graph into a float32 one with the same inputs and outputs.
#include "Passes.h"

namespace qc {
namespace {

bool isHalf(const Type &type) { return type.kind() == ElemKind::Float16; }

NodeSpec castOf(ValueId value, ElemKind kind, std::string name) {
  return {"Cast", {value}, {{"to", std::string(nameOf(kind))}}, {}, {std::move(name)}};
}

Result<Graph> widenBody(const Graph &body);

/// What is still float16 in the target is an input or a constant, and is cast when first read.
Status widenNode(Rewriter &rewriter, const Node &node) {
  Graph &target = rewriter.target();
  for (ValueId operand : node.operands)
    if (ValueId half = rewriter.mapped(operand); isHalf(target.type(half))) {
      std::string name = freshName(rewriter, target.value(half).name + "_float32");
      rewriter.replace(operand, QC_TRY(target.addNode(castOf(half, ElemKind::Float32, name))));
    }
  NodeSpec spec = rewriter.mappedSpec(node);
  if (node.is("Cast") && isHalf(rewriter.source().type(node.result())))
    spec.attributes["to"] = "float32";
  QC_TRY(transformBodies(spec, widenBody));
  return rewriter.copy(node, std::move(spec));
}

/// Casts the outputs that are float16 in the source to `kind`, once the nodes are copied.
Result<Graph> widen(const Graph &graph, ElemKind kind) {
  auto castOutputs = [&](Rewriter &rewriter) -> Status {
    for (const Output &output : graph.outputs()) {
      ValueId value = rewriter.mapped(output.value);
      if (isHalf(graph.type(output.value)) && rewriter.target().type(value).kind() != kind)
        rewriter.replace(output.value, QC_TRY(rewriter.target().addNode(
                                           castOf(value, kind, freshName(rewriter, output.name)))));
    }
    return {};
  };
  return Rewriter::run(
      graph,
      [&](Rewriter &rewriter, const Node &node) -> Status {
        QC_TRY(widenNode(rewriter, node));
        return &node == &graph.nodes().back() ? castOutputs(rewriter) : Status();
      },
      [&](Graph &target, const Value &input) {
        return target.addInput(input.name,
                               isHalf(input.type) ? Type(kind, input.type.shape()) : input.type);
      });
}

Result<Graph> widenBody(const Graph &body) { return widen(body, ElemKind::Float32); }

} // namespace

Result<Graph> widenHalves(const Graph &graph) {
  bool hasHalves = false;
  forEachGraph(graph, [&](const Graph &part) {
    hasHalves |= std::ranges::any_of(part.values(), isHalf, &Value::type);
  });
  if (!hasHalves)
    return graph;
  return guardMemory(
      [&]() -> Result<Graph> { return prepare(QC_TRY(widen(graph, ElemKind::Float16))); });
}

} // namespace qc
