#include "Balancing.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc {
namespace {

/// With no channel to gain this much, a tensor is left alone.
constexpr float worthwhileFactor = 2;
constexpr double largestRoom = 0x1p20;

/// The fainter a channel, the less its profiled range says about unseen samples, so the more of
/// its room it leaves unused: a factor of 8 out of 16, and 27 out of 81.
float factorFor(RealRange channel, RealRange whole) {
  double room = HUGE_VAL;
  if (channel.max > 0)
    room = double{whole.max} / channel.max;
  if (channel.min < 0)
    room = std::min(room, double{whole.min} / channel.min);
  if (room < 1 || room == HUGE_VAL)
    return 1;
  room = std::min(room, largestRoom);
  return static_cast<float>(std::sqrt(room * std::sqrt(room)));
}

/// Whether scaling a channel up before the node is as good as after it, for results within `range`.
bool commutesWithScaling(const Node &node, RealRange range) {
  if (node.is("Clip"))
    return node.attributes.real("min") == 0 && node.attributes.real("max") >= range.max;
  return node.is("Relu") || node.is("LeakyRelu");
}

class Balancer {
public:
  Balancer(const Graph &graph, const NodeSet &keptNodes)
      : graph_(graph), uses_(graph), keptNodes_(keptNodes) {}

  void plan(const Node &conv, const Profile &profile, const QuantizeOptions &options) {
    ValueId input = conv.operands[0];
    auto found = profile.tensors.find(graph_.value(input).name);
    if (!canScale(input) || found == profile.tensors.end() || found->second.channelAxis != 1 ||
        std::ssize(found->second.channelRanges) != conv.attributes.integer("group"))
      return;
    RealRange whole = calibrate(found->second, options.calibration, options.schema);
    Floats factors;
    for (RealRange channel : found->second.channelRanges)
      factors.push_back(factorFor(channel, whole));
    if (std::ranges::max(factors) < worthwhileFactor)
      return;
    // Before the activation, prepare() can fold the factors into a product.
    const Node *producer = graph_.producer(input);
    if (commutesWithScaling(*producer, whole) && canScale(producer->operands[0]))
      producer = graph_.producer(producer->operands[0]);
    resultFactors_[producer] = factors;
    inputFactors_[&conv] = factors;
  }

  Result<BalancedGraph> run() const {
    if (inputFactors_.empty())
      return BalancedGraph{graph_};
    Graph scaled = QC_TRY(Rewriter::run(
        graph_, [&](Rewriter &rewriter, const Node &node) { return rewrite(rewriter, node); }));
    BalancedGraph balanced{QC_TRY(prepare(scaled))};
    for (const auto &[conv, factors] : inputFactors_)
      balanced.factors[graph_.value(conv->operands[0]).name] = factors;
    return balanced;
  }

private:
  Status rewrite(Rewriter &rewriter, const Node &node) const {
    NodeSpec spec = rewriter.mappedSpec(node);
    Graph &target = rewriter.target();
    std::string name = spec.resultNames[0];
    if (inputFactors_.contains(&node))
      spec.operands[1] =
          target.addConstant(freshName(rewriter, name + "_weights"), dividedWeights(node));
    if (!resultFactors_.contains(&node))
      return rewriter.copy(node, std::move(spec));

    spec.resultNames[0] = freshName(rewriter, name + "_uneven");
    ValueId uneven = QC_TRY(target.addNode(std::move(spec)));
    Extents extents(target.type(uneven).rank() - 1, 1);
    extents[0] = std::ssize(resultFactors_.at(&node));
    ValueId factors = target.addConstant(freshName(rewriter, name + "_factors"),
                                         Tensor::of(extents, resultFactors_.at(&node)));
    return rewriter.copy(node, {"Mul", {uneven, factors}, {}, {}, {name}});
  }

  /// A Mul after a node that moves data would keep it from working on codes.
  bool canScale(ValueId value) const {
    const Node *producer = graph_.producer(value);
    return producer && producer->op->rule != QuantRule::PassesThrough &&
           producer->results.size() == 1 && uses_.soleReader(value) &&
           !keptNodes_.contains(producer) && !keptNodes_.contains(uses_.soleReader(value));
  }

  Tensor dividedWeights(const Node &conv) const {
    const Floats &factors = inputFactors_.at(&conv);
    Tensor weights = *graph_.constant(conv.operands[1]);
    std::span<float> values = weights.mutableValues<float>();
    size_t perChannel = values.size() / factors.size();
    for (size_t i = 0; i < values.size(); ++i)
      values[i] /= factors[i / perChannel];
    return weights;
  }

  const Graph &graph_;
  Uses uses_;
  const NodeSet &keptNodes_;
  std::unordered_map<const Node *, Floats> resultFactors_;
  std::unordered_map<const Node *, Floats> inputFactors_;
};

} // namespace

Result<BalancedGraph> balanceChannels(const Graph &graph, const Profile &profile,
                                      const QuantizeOptions &options, const NodeSet &keptNodes) {
  Balancer balancer(graph, keptNodes);
  for (const Node &node : graph.nodes())
    if (options.granularity == Granularity::Channel && node.is("Conv") &&
        graph.constant(node.operands[1]) && graph.type(node.operands[1]).dim(1) == 1)
      balancer.plan(node, profile, options);
  return balancer.run();
}

} // namespace qc
