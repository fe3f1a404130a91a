// Merges Quantize and Dequantize nodes into the nodes around them.
#include "Passes.h"

#include "qc/Tensor/Codes.h"

#include <limits>
#include <ranges>

namespace qc {
namespace {

/// Whether saturating to `type` does all that clamping to [min, max] would.
bool saturatesWithin(const Type &type, float min, float max) {
  const Quantization &to = type.quantization();
  for (size_t i = 0; i < to.scales.size(); ++i)
    if (quantizeValue(min, to.scales[i], to.offsets[i], to.storage) != lowestOf(to.storage) ||
        quantizeValue(max, to.scales[i], to.offsets[i], to.storage) != highestOf(to.storage))
      return false;
  return true;
}

/// Whether quantizing the node's operand to `type` gives the same codes as quantizing its result.
bool onlyConverts(const Node &node, const Type &type) {
  if (node.is("Relu"))
    return saturatesWithin(type, 0, std::numeric_limits<float>::infinity());
  if (node.is("Clip"))
    return saturatesWithin(type, node.attributes.real("min"), node.attributes.real("max"));
  return node.op->rule == QuantRule::Converts || node.is("Identity");
}

/// Only a node's first result can be quantized, and none of a node that works on bare numbers.
bool canGiveCodes(const Graph &graph, ValueId value) {
  const Node *producer = graph.producer(value);
  return !producer || (producer->result() == value && producer->op->rule != QuantRule::Never);
}

class QuantizationFolder {
public:
  explicit QuantizationFolder(const Graph &graph)
      : graph_(graph), endOf_(graph.values().size()), isDone_(graph.values().size()) {
    Uses uses(graph);
    for (const Node &node : std::views::reverse(graph.nodes())) {
      if (graph.type(node.result()).isQuantized())
        endOf_[indexOf(node.result())] = node.result();
      std::optional<ValueId> end = endOf_[indexOf(node.result())];
      if (end && onlyConverts(node, graph.type(*end)) && uses.soleReader(node.operands[0]) &&
          canGiveCodes(graph, node.operands[0]))
        endOf_[indexOf(node.operands[0])] = end;
    }
  }

  Status operator()(Rewriter &rewriter, const Node &node) {
    std::optional<ValueId> end = endOf_[indexOf(node.result())];
    if (end && isDone_[indexOf(*end)])
      return {};
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(spec, foldQuantization));
    if (node.op->rule == QuantRule::Never || node.is("Lookup"))
      return rewriter.copy(node, std::move(spec));
    for (ValueId &operand : spec.operands)
      if (const Node *producer = rewriter.target().producer(operand))
        operand = producer->is("Dequantize") ? producer->operands[0] : operand;
    if (!end)
      return rewriter.copy(node, std::move(spec));

    isDone_[indexOf(*end)] = true;
    ValueId counterpart = QC_TRY(addQuantized(rewriter.target(), node, std::move(spec), *end));
    rewriter.replace(*end, counterpart);
    for (size_t i = 1; i < node.results.size(); ++i)
      rewriter.replace(node.results[i], rewriter.target().producer(counterpart)->results[i]);
    return {};
  }

private:
  /// Adds the node with the name and type of `end` for its result.
  Result<ValueId> addQuantized(Graph &target, const Node &node, NodeSpec spec, ValueId end) const {
    const Value &result = graph_.value(end);
    if (onlyConverts(node, result.type)) {
      const Type &from = target.type(spec.operands[0]);
      if (from == result.type)
        return spec.operands[0];
      spec.op = from.isQuantized() ? "Rescale" : "Quantize";
      spec.attributes.clear();
    }
    spec.resultNames[0] = result.name;
    spec.quantization = result.type.quantization();
    return target.addNode(std::move(spec));
  }

  const Graph &graph_;
  /// The quantized value that a result is, or that it becomes with nothing else reading it.
  std::vector<std::optional<ValueId>> endOf_;
  std::vector<bool> isDone_;
};

} // namespace

Result<Graph> foldRescales(const Graph &graph) {
  Uses uses(graph);
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) -> Status {
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(spec, foldRescales));
    if (!node.is("Rescale") && !node.is("Dequantize"))
      return rewriter.copy(node, std::move(spec));
    const Graph &target = rewriter.target();
    const Node *before = target.producer(spec.operands[0]);
    if (before && uses.soleReader(node.operands[0]) &&
        (before->is("Rescale") || (before->is("Quantize") && node.is("Rescale")))) {
      spec.op = node.is("Rescale") ? before->op->name : spec.op;
      spec.operands = before->operands;
    }
    if (target.type(spec.operands[0]) != graph.type(node.result()))
      return rewriter.copy(node, std::move(spec));
    rewriter.replace(node.result(), spec.operands[0]);
    return {};
  });
}

Result<Graph> foldQuantization(const Graph &graph) {
  return guardMemory([&] { return Rewriter::run(graph, QuantizationFolder(graph)); });
}

} // namespace qc
