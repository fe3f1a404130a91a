#include "Tuning/Equalization.h"

#include "Weights/ProductWeights.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

/// How much the squared error must fall for factors that cost no time, for a Mul, and again for a
/// shift.
constexpr double leastFoldedGain = 1.25;
constexpr double leastFreeGain = 1.5;
constexpr double leastShiftGain = 1.25;

/// Calls `visit(weights, row, channel)` for the weights of each output channel and input channel.
template <typename Weight, typename Visit>
void forEachWindow(const Node &product, const Extents &shape, std::span<Weight> weights,
                   Visit visit) {
  int64_t window = std::ssize(weights) / shape[0] / shape[1];
  int64_t perGroup = shape[0] / (product.is("Conv") ? product.attributes.integer("group") : 1);
  for (int64_t row = 0, first = 0; row < shape[0]; ++row)
    for (int64_t c = 0, start = row / perGroup * shape[1]; c < shape[1]; ++c, first += window)
      visit(weights.subspan(first, window), row, start + c);
}

bool shiftsAny(const ChannelScaling &scaling) {
  return std::ranges::any_of(scaling.shifts, [](float shift) { return shift != 0; });
}

/// Where one tensor's factors go.
struct Plan {
  ValueId value;
  ScaledTensor tensor;
  /// The nodes that scaling commutes with, back from the tensor, whose results are all scaled.
  std::vector<const Node *> chain;
  /// What the factors are applied to: the operand of the chain's last node, or the tensor itself.
  ValueId start;
  /// Whether the node that makes `start` takes the factors into its constants.
  bool isFolded = false;
};

class Planner {
public:
  Planner(const Graph &graph, const Profile &profile, const EqualizationRules &rules)
      : graph_(graph), uses_(graph), profile_(profile), rules_(rules) {}

  std::optional<Plan> plan(std::span<const Site *const> readers, ChannelEvidence evidence) const {
    const Site &first = *readers[0];
    ValueId value = first.node->operands[0];
    int axis = first.channelAxisOf(graph_.type(value));
    const TensorProfile *tensor = channelsOf(value, axis);
    if (!tensor || std::ranges::any_of(
                       readers, [&](const Site *site) { return site->node->op != first.node->op; }))
      return {};
    // A profile of many more samples knows the channels better.
    if (profile_.sampleCount > 2 * evidence.peaks.sampleCount + 2)
      evidence.peaks = {};
    ChannelFacts facts{*tensor, std::move(evidence), {}, 0, rules_.schema};
    addWeights(readers, facts);
    std::optional<Plan> best;
    for (bool shifts : {false, true}) {
      if (shifts && !(rules_.allowsShifts && std::ranges::all_of(readers, allowsShift)))
        break;
      Plan plan{value, {chooseChannelFactors(facts, shifts), {}, axis}};
      if (plan.tensor.gain <= (best ? best->tensor.gain * leastShiftGain : leastFoldedGain))
        continue;
      place(plan, readers, shifts);
      if ((plan.isFolded && !plan.tensor.isRestored) ||
          (rules_.allowsFreeMuls && plan.tensor.gain > leastFreeGain))
        best = std::move(plan);
    }
    return best;
  }

  const TensorProfile *channelsOf(ValueId value, int axis) const {
    auto found = profile_.tensors.find(graph_.value(value).name);
    bool fits = found != profile_.tensors.end() && found->second.channelAxis == axis &&
                graph_.type(value).dim(axis) == std::ssize(found->second.channelRanges);
    return fits ? &found->second : nullptr;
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

  void place(Plan &plan, std::span<const Site *const> readers, bool shifts) const {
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

  static bool commutes(const Node &node, const Plan &plan) {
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

class Scaler {
public:
  Scaler(const Planner &planner, Equalized &result) : planner_(planner), result_(result) {}

  void add(Plan planned, std::span<const Site *const> readers, const Graph &graph) {
    Plan &plan = plans_.emplace_back(std::move(planned));
    for (const Site *site : readers)
      inputPlans_[site->node] = &plan;
    for (const Node *node : plan.chain)
      resultPlans_[node] = &plan;
    if (plan.isFolded)
      resultPlans_[graph.producer(plan.start)] = &plan;
  }

  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.source().specOf(node);
    Plan *ofInput = inputPlans_.contains(&node) ? inputPlans_.at(&node) : nullptr;
    Plan *ofResult = resultPlans_.contains(&node) ? resultPlans_.at(&node) : nullptr;
    bool folds = ofResult && ofResult->start == node.result();
    Plan *ofOperand = ofResult && !folds ? ofResult : ofInput;
    for (size_t i = 0; i < spec.operands.size(); ++i)
      spec.operands[i] = i == 0 && ofOperand
                             ? QC_TRY(scaled(rewriter, *ofOperand, node.operands[0]))
                             : rewriter.mapped(node.operands[i]);
    if (ofInput || folds)
      changeConstants(rewriter, node, spec, ofInput, folds ? ofResult : nullptr);
    if (!ofResult)
      return rewriter.copy(node, std::move(spec));

    std::string name = spec.resultNames[0];
    spec.resultNames[0] = rename(rewriter, *ofResult, node.result());
    ValueId made = QC_TRY(rewriter.target().addNode(std::move(spec)));
    scaled_[{ofResult, node.result()}] = made;
    if (ofResult->tensor.isRestored && ofResult->value == node.result()) {
      Floats inverses = ofResult->tensor.scaling.factors;
      for (float &factor : inverses)
        factor = 1 / factor;
      rewriter.replace(node.result(),
                       QC_TRY(apply(rewriter, "Mul", made, *ofResult, inverses, name)));
    }
    return {};
  }

private:
  std::string rename(Rewriter &rewriter, Plan &plan, ValueId value) {
    const std::string &original = rewriter.source().value(value).name;
    std::string name = freshName(rewriter, original + "_scaled");
    if (value == plan.value) {
      plan.tensor.name = name;
      result_.tensors[original] = plan.tensor;
    } else {
      const TensorProfile *tensor = planner_.channelsOf(value, plan.tensor.axis);
      result_.ranges[name] =
          tensor ? scaledRange(tensor->channelRanges, plan.tensor.scaling) : plan.tensor.range;
    }
    return name;
  }

  static Result<ValueId> apply(Rewriter &rewriter, const std::string &op, ValueId value,
                               const Plan &plan, const Floats &values, const std::string &name) {
    Graph &target = rewriter.target();
    Extents extents(target.type(value).rank() - plan.tensor.axis, 1);
    extents[0] = std::ssize(values);
    ValueId constant =
        target.addConstant(freshName(rewriter, name + "_by"), Tensor::of(extents, values));
    return target.addNode({op, {value, constant}, {}, {}, {name}});
  }

  Result<ValueId> scaled(Rewriter &rewriter, Plan &plan, ValueId value) {
    if (auto found = scaled_.find({&plan, value}); found != scaled_.end())
      return found->second;
    const ChannelScaling &scaling = plan.tensor.scaling;
    std::string name = rename(rewriter, plan, value);
    ValueId from = rewriter.mapped(value);
    if (shiftsAny(scaling))
      from = QC_TRY(apply(rewriter, "Sub", from, plan, scaling.shifts,
                          freshName(rewriter, name + "_centered")));
    return scaled_[{&plan, value}] =
               QC_TRY(apply(rewriter, "Mul", from, plan, scaling.factors, name));
  }

  /// A normalization's scale and bias take factors just as a product's rows and bias do.
  void changeConstants(Rewriter &rewriter, const Node &node, NodeSpec &spec, const Plan *ofInput,
                       const Plan *ofResult) {
    Graph &target = rewriter.target();
    Tensor weights = *target.constant(spec.operands[1]);
    Extents shape = weights.extents();
    shape.resize(std::max<size_t>(shape.size(), 2), 1);
    const Tensor *bias = spec.operands.size() > 2 ? target.constant(spec.operands[2]) : nullptr;
    std::vector<double> biases = bias ? bias->toVector<double>() : std::vector<double>(shape[0]);
    const ChannelScaling *in = ofInput ? &ofInput->tensor.scaling : nullptr;
    const ChannelScaling *out = ofResult ? &ofResult->tensor.scaling : nullptr;
    forEachWindow(node, shape, weights.mutableValues<float>(),
                  [&](std::span<float> window, int64_t row, int64_t channel) {
                    float factor = (out ? out->factors[row] : 1) / (in ? in->factors[channel] : 1);
                    for (float &weight : window) {
                      biases[row] += in ? double{weight} * in->shifts[channel] : 0;
                      weight *= factor;
                    }
                  });
    const std::string &name = spec.resultNames[0];
    spec.operands[1] = target.addConstant(freshName(rewriter, name + "_weights"), weights);
    for (int64_t row = 0; out && row < shape[0]; ++row)
      biases[row] = (biases[row] - out->shifts[row]) * out->factors[row];
    if (out)
      result_.resultFactors[&node] = out->factors;
    if (!bias && std::ranges::count(biases, 0) == std::ssize(biases))
      return;
    spec.operands.resize(3);
    spec.operands[2] =
        target.addConstant(freshName(rewriter, name + "_bias"),
                           Tensor::of({shape[0]}, Floats(biases.begin(), biases.end())));
  }

  const Planner &planner_;
  Equalized &result_;
  std::deque<Plan> plans_;
  std::unordered_map<const Node *, Plan *> inputPlans_, resultPlans_;
  std::map<std::pair<const Plan *, ValueId>, ValueId> scaled_;
};

} // namespace

Result<Equalized> equalize(const Graph &graph, std::span<const Site> sites, const Profile &profile,
                           const EqualizationRules &rules) {
  std::map<ValueId, std::vector<const Site *>> readers;
  for (const Site &site : sites)
    if (site.graph == &graph && site.multipliesRows())
      readers[site.node->operands[0]].push_back(&site);
  Equalized result;
  Planner planner(graph, profile, rules);
  Scaler scaler(planner, result);
  for (const auto &[value, products] : readers)
    if (std::optional<Plan> plan =
            planner.plan(products, rules.evidenceOf(products[0] - sites.data())))
      scaler.add(std::move(*plan), products, graph);
  result.graph = QC_TRY(Rewriter::run(
      graph, [&](Rewriter &rewriter, const Node &node) { return scaler.rewrite(rewriter, node); }));
  return result;
}

} // namespace qc
