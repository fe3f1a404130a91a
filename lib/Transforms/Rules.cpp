// The list of rules, and the pass that applies it.
#include "Rules.h"

namespace qc {
namespace {

constexpr std::array<Rule, 9> rules = {
    matMulAsFullyConnected, // MatMul(x, constant)
    joinQuantizedBias,      // FullyConnected(x, codes) + bias
    foldBatchNormalization, // BatchNormalization(product)
    foldChannelArithmetic,  // product + - * / one constant for each channel
    foldZeroPad,            // Conv(Pad(x))
    joinSwish,              // x * Sigmoid(alpha * x)
    joinHardSigmoid,        // Clip(x + 3, 0, 6) / 6
    joinGatedHardSigmoid,   // x * HardSigmoid(x)
    joinGatedRelu6,         // x * Clip(x + 3, 0, 6) / 6
};

Replacement firstMatch(RuleContext &context, const NodeSpec &node) {
  for (Rule rule : rules)
    if (std::optional<NodeSpec> replacement = QC_TRY(rule(context, node)))
      return replacement;
  return noMatch;
}

} // namespace

const Node *RuleContext::absorbable(ValueId value) const {
  const Node *producer = graph().producer(value);
  bool isFree = producer && hasOneReader_[indexOf(value)] && !graph().type(value).isQuantized();
  return isFree ? producer : nullptr;
}

const Node *RuleContext::absorbable(ValueId value, std::string_view op) const {
  const Node *producer = absorbable(value);
  return producer && producer->is(op) ? producer : nullptr;
}

const Tensor *RuleContext::floats(ValueId value) const {
  return graph().type(value).kind() == ElemKind::Float32 ? graph().constant(value) : nullptr;
}

ValueId RuleContext::addConstant(std::string_view role, Tensor tensor) {
  return rewriter_->target().addConstant(freshName(*rewriter_, concat(resultName_, "_", role)),
                                         std::move(tensor));
}

Result<ValueId> RuleContext::transposed(ValueId matrix) {
  if (!transposes_.contains(matrix))
    transposes_[matrix] =
        addConstant("weights", QC_TRY(transposeConstant(*graph().constant(matrix), {1, 0})));
  return transposes_[matrix];
}

Status RuleContext::rewrite(Rewriter &rewriter, const Node &node, const Uses &uses, bool &changed) {
  rewriter_ = &rewriter;
  resultName_ = rewriter.source().value(node.result()).name;
  NodeSpec spec = rewriter.mappedSpec(node);
  while (std::optional<NodeSpec> replacement = QC_TRY(firstMatch(*this, spec))) {
    changed = true;
    spec.op = std::move(replacement->op);
    spec.operands = std::move(replacement->operands);
    spec.attributes = std::move(replacement->attributes);
    if (!replacement->name.empty())
      spec.name = std::move(replacement->name);
  }
  QC_TRY(rewriter.copy(node, std::move(spec)));
  hasOneReader_.resize(graph().values().size());
  hasOneReader_[indexOf(rewriter.mapped(node.result()))] = uses.soleReader(node.result());
  return {};
}

Result<Graph> applyRules(const Graph &graph, bool &changed) {
  Uses uses(graph);
  RuleContext context;
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) {
    return context.rewrite(rewriter, node, uses, changed);
  });
}

} // namespace qc
