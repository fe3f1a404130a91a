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

constexpr std::array<Rule, 6> layerRules = {
    sliceSizes,                 // Slice(Sizes), which may then be constant
    joinReshapes,               // Reshape(Reshape(x))
    joinGelu,                   // x / 2 * (1 + Erf(x / sqrt(2))), or with Tanh
    joinNormalization,          // x / Sqrt(ReduceMean(x * x) + epsilon), with x centered or not
    joinNormalizationParameter, // normalization * scale + bias
    joinAttention,              // MatMul(Softmax(MatMul(q, k) * scale + mask), v)
};

Replacement firstMatch(RuleContext &context, const NodeSpec &node, bool joinsLayers) {
  for (std::span<const Rule> list :
       {std::span<const Rule>(rules),
        std::span(layerRules).first(joinsLayers ? layerRules.size() : 0)})
    for (Rule rule : list)
      if (std::optional<NodeSpec> replacement = QC_TRY(rule(context, node)))
        return replacement;
  return noMatch;
}

} // namespace

const Node *RuleContext::absorbable(ValueId value) const {
  const Node *producer = graph().producer(value);
  bool isFree = producer && readerCount(value) == 1 && !graph().type(value).isQuantized();
  return isFree ? producer : nullptr;
}

const Node *RuleContext::absorbable(ValueId value, std::string_view op) const {
  const Node *producer = absorbable(value);
  return producer && producer->is(op) ? producer : nullptr;
}

const Node *RuleContext::producer(ValueId value, std::string_view op) const {
  const Node *node = graph().producer(value);
  return node && node->is(op) ? node : nullptr;
}

size_t RuleContext::readerCount(ValueId value) const {
  return indexOf(value) < readerCounts_.size() ? readerCounts_[indexOf(value)] : 0;
}

std::optional<float> RuleContext::scalar(ValueId value) const {
  const Tensor *tensor = floats(value);
  return tensor && tensor->size() == 1 ? std::optional(tensor->values<float>()[0]) : std::nullopt;
}

Result<ValueId> RuleContext::add(std::string_view role, NodeSpec spec) {
  spec.resultNames = {freshName(*rewriter_, concat(resultName_, "_", role))};
  return rewriter_->target().addNode(std::move(spec));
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
  QC_TRY(transformBodies(
      spec, [&](const Graph &body) { return applyRules(body, joinsLayers_, changed); }));
  while (std::optional<NodeSpec> replacement = QC_TRY(firstMatch(*this, spec, joinsLayers_))) {
    changed = true;
    spec.op = std::move(replacement->op);
    spec.operands = std::move(replacement->operands);
    spec.attributes = std::move(replacement->attributes);
    if (!replacement->name.empty())
      spec.name = std::move(replacement->name);
  }
  QC_TRY(rewriter.copy(node, std::move(spec)));
  readerCounts_.resize(graph().values().size());
  readerCounts_[indexOf(rewriter.mapped(node.result()))] =
      uses.readers(node.result()).size() + (uses.isOutput(node.result()) ? 1 : 0);
  return {};
}

Result<Graph> applyRules(const Graph &graph, bool joinsLayers, bool &changed) {
  Uses uses(graph);
  RuleContext context;
  context.joinsLayers_ = joinsLayers;
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) {
    return context.rewrite(rewriter, node, uses, changed);
  });
}

} // namespace qc
