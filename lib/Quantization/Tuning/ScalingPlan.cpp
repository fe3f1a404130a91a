#include "Tuning/ScalingPlan.h"

#include "Weights/ProductWeights.h"

namespace qc {
namespace {

/// How much the squared error must fall for factors that cost no time, for a Mul, and again for a
/// shift.
constexpr double leastFoldedGain = 1.25;
constexpr double leastFreeGain = 1.5;
constexpr double leastShiftGain = 1.25;

class Planner {
public:
  Planner(const Graph &graph, const Profile &profile, const EqualizationRules &rules)
      : graph_(graph), uses_(graph), profile_(profile), rules_(rules) {}

  std::optional<ScalingPlan> plan(std::span<const Site *const> readers,
                                  ChannelEvidence evidence) const {
    const Site &first = *readers[0];
    ValueId value = first.node->operands[0];
    int axis = first.channelAxisOf(graph_.type(value));
    const TensorProfile *tensor = channelsOf(profile_, graph_.value(value), axis);
    if (!tensor || std::ranges::any_of(
                       readers, [&](const Site *site) { return site->node->op != first.node->op; }))
      return {};
    // A profile of many more samples knows the channels better.
    if (profile_.sampleCount > 2 * evidence.peaks.sampleCount + 2)
      evidence.peaks = {};
    ChannelFacts facts{*tensor, std::move(evidence), {}, 0, rules_.schema};
    addWeights(readers, facts);
    std::optional<ScalingPlan> best;
    for (bool shifts : {false, true}) {
      if (shifts && !(rules_.allowsShifts && std::ranges::all_of(readers, allowsShift)))
        break;
      ScalingPlan plan{value, {chooseChannelFactors(facts, shifts), {}, axis}};
      if (plan.tensor.gain <= (best ? best->tensor.gain * leastShiftGain : leastFoldedGain))
        continue;
      place(plan, readers, shifts);
      if ((plan.isFolded && !plan.tensor.isRestored) ||
          (rules_.allowsFreeMuls && plan.tensor.gain > leastFreeGain))
        best = std::move(plan);
    }
    return best;
  }

private:
  void addWeights(std::span<const Site *const> readers, ChannelFacts &facts) const {
    facts.weightEnergies.resize(facts.tensor.channelRanges.size());
    for (const Site *site : readers) {
      const Tensor &weights = *site->factor(1).constant;
      if (!isDepthwise(graph_, *site->node))
        facts.window = weights.size() / weights.extents()[0] / weights.extents()[1];
      forEachWindow(*site->node, weights.extents(), weights.values<float>(),
                    [&](std::span<const float> window, int64_t, int64_t channel) {
                      for (float weight : window)
                        facts.weightEnergies[channel] += double{weight} * weight;
                    });
    }
    if (readers.size() == 1 && facts.window > 0 && readers[0]->node->is("Conv"))
      weighGroupsAlike(readers[0]->node->attributes.integer("group"), facts);
  }

  /// Each group has outputs of its own, which deserve the same precision however faint they are.
  static void weighGroupsAlike(int64_t groups, ChannelFacts &facts) {
    size_t size = facts.weightEnergies.size() / groups;
    for (size_t first = 0; groups > 1 && first < facts.weightEnergies.size(); first += size) {
      double output = 0;
      for (size_t c = first; c < first + size; ++c) {
        double width =
            double{facts.tensor.channelRanges[c].max} - facts.tensor.channelRanges[c].min;
        output += facts.weightEnergies[c] * width * width;
      }
      for (double &energy : std::span(facts.weightEnergies).subspan(first, size))
        energy = output > 0 ? energy / output : 0;
    }
  }

  /// Padding is zero, not the shift. The bias takes what the shift leaves out.
  static bool allowsShift(const Site *site) {
    const Node &node = *site->node;
    if (node.operands.size() > 2 && !site->factor(2).constant)
      return false;
    if (!node.is("Conv"))
      return true;
    Extents weights = site->factor(1).type.extents();
    std::optional<Window> window = windowOf(node.attributes, site->factor(0).type.shape(),
                                            {weights.begin() + 2, weights.end()});
    return window && std::ranges::max(window->pads) == 0;
  }

  /// A residual stream that is wider than what is made from it is worth keeping in 8 bits only.
  bool suitsRestoring(ValueId value, std::span<const Site *const> readers) const {
    auto narrows = [](const Site *site) {
      const Type &weights = site->factor(1).type;
      return site->node->is("Conv") && weights.dim(0).value() <= weights.dim(1).value();
    };
    return std::ranges::any_of(readers, narrows) &&
           std::ranges::count_if(uses_.readers(value),
                                 [&](const Node *reader) {
                                   return reader->is("Add") && !rules_.keptNodes.contains(reader);
                                 }) +
                   readers.size() ==
               uses_.readers(value).size();
  }

  void place(ScalingPlan &plan, std::span<const Site *const> readers, bool shifts) const {
    plan.start = plan.value;
    bool hasOthers = uses_.readers(plan.value).size() > readers.size();
    plan.tensor.isRestored = hasOthers && !shifts && suitsRestoring(plan.value, readers);
    if (uses_.isOutput(plan.value) || (hasOthers && !plan.tensor.isRestored)) {
      plan.tensor.isRestored = false;
      return;
    }
    const Node *node = changeableProducer(plan.start);
    while (node && !shifts && commutes(*node, plan) && uses_.soleReader(node->operands[0])) {
      plan.chain.push_back(node);
      plan.start = node->operands[0];
      node = changeableProducer(plan.start);
    }
    plan.isFolded = node && takesFactors(*node, plan.tensor.axis, shifts);
    plan.tensor.isRestored &= plan.isFolded || !plan.chain.empty();
  }

  const Node *changeableProducer(ValueId value) const {
    const Node *node = graph_.producer(value);
    return rules_.keptNodes.contains(node) ? nullptr : node;
  }

  static bool commutes(const Node &node, const ScalingPlan &plan) {
    return node.is("Relu") || node.is("LeakyRelu") || (node.is("MaxPool") && plan.tensor.axis == 1);
  }

  bool takesFactors(const Node &node, int axis, bool shifts) const {
    const Type &result = graph_.type(node.result());
    bool isLast = axis == result.rank() - 1;
    bool isNormalization =
        node.is("LayerNormalization") || (node.is("RMSNormalization") && !shifts);
    auto isVectorOrWeights = [&](ValueId id) {
      const Tensor *constant = graph_.constant(id);
      return constant && constant->kind() == ElemKind::Float32 && constant->size() > 0 &&
             (!isNormalization || constant->type().shape() == Shape{result.dim(axis)});
    };
    return (node.is("Conv") ? axis == 1
                            : isLast && (node.is("FullyConnected") || isNormalization)) &&
           std::ranges::all_of(std::span(node.operands).subspan(1), isVectorOrWeights);
  }

  const Graph &graph_;
  Uses uses_;
  const Profile &profile_;
  const EqualizationRules &rules_;
};

} // namespace

const TensorProfile *channelsOf(const Profile &profile, const Value &value, int axis) {
  auto found = profile.tensors.find(value.name);
  bool fits = found != profile.tensors.end() && found->second.channelAxis == axis &&
              value.type.dim(axis) == std::ssize(found->second.channelRanges);
  return fits ? &found->second : nullptr;
}

std::vector<ScalingPlan> planScaling(const Graph &graph, std::span<const Site> sites,
                                     const Profile &profile, const EqualizationRules &rules) {
  std::map<ValueId, std::vector<const Site *>> readers;
  for (const Site &site : sites)
    if (site.graph == &graph && site.multipliesRows())
      readers[site.node->operands[0]].push_back(&site);
  Planner planner(graph, profile, rules);
  std::vector<ScalingPlan> plans;
  for (const auto &[value, products] : readers)
    if (std::optional<ScalingPlan> plan =
            planner.plan(products, rules.evidenceOf(products[0] - sites.data())))
      plans.emplace_back(std::move(*plan)).readers = products;
  return plans;
}

} // namespace qc
