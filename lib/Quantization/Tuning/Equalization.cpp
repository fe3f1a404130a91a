#include "Tuning/Equalization.h"

#include "Tuning/ScalingPlan.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

bool shiftsAny(const ChannelScaling &scaling) {
  return std::ranges::any_of(scaling.shifts, [](float shift) { return shift != 0; });
}

class Scaler {
public:
  Scaler(const Profile &profile, Equalized &result) : profile_(profile), result_(result) {}

  void add(ScalingPlan planned, const Graph &graph) {
    ScalingPlan &plan = plans_.emplace_back(std::move(planned));
    for (const Site *site : plan.readers)
      inputPlans_[site->node] = &plan;
    for (const Node *node : plan.chain)
      resultPlans_[node] = &plan;
    if (plan.isFolded)
      resultPlans_[graph.producer(plan.start)] = &plan;
  }

  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.source().specOf(node);
    ScalingPlan *ofInput = inputPlans_.contains(&node) ? inputPlans_.at(&node) : nullptr;
    ScalingPlan *ofResult = resultPlans_.contains(&node) ? resultPlans_.at(&node) : nullptr;
    bool folds = ofResult && ofResult->start == node.result();
    ScalingPlan *ofOperand = ofResult && !folds ? ofResult : ofInput;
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
  std::string rename(Rewriter &rewriter, ScalingPlan &plan, ValueId value) {
    const std::string &original = rewriter.source().value(value).name;
    std::string name = freshName(rewriter, original + "_scaled");
    if (value == plan.value) {
      plan.tensor.name = name;
      result_.tensors[original] = plan.tensor;
    } else {
      const TensorProfile *tensor =
          channelsOf(profile_, rewriter.source().value(value), plan.tensor.axis);
      result_.ranges[name] =
          tensor ? scaledRange(tensor->channelRanges, plan.tensor.scaling) : plan.tensor.range;
    }
    return name;
  }

  static Result<ValueId> apply(Rewriter &rewriter, const std::string &op, ValueId value,
                               const ScalingPlan &plan, const Floats &values,
                               const std::string &name) {
    Graph &target = rewriter.target();
    Extents extents(target.type(value).rank() - plan.tensor.axis, 1);
    extents[0] = std::ssize(values);
    ValueId constant =
        target.addConstant(freshName(rewriter, name + "_by"), Tensor::of(extents, values));
    return target.addNode({op, {value, constant}, {}, {}, {name}});
  }

  Result<ValueId> scaled(Rewriter &rewriter, ScalingPlan &plan, ValueId value) {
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
  void changeConstants(Rewriter &rewriter, const Node &node, NodeSpec &spec,
                       const ScalingPlan *ofInput, const ScalingPlan *ofResult) {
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

  const Profile &profile_;
  Equalized &result_;
  std::deque<ScalingPlan> plans_;
  std::unordered_map<const Node *, ScalingPlan *> inputPlans_, resultPlans_;
  std::map<std::pair<const ScalingPlan *, ValueId>, ValueId> scaled_;
};

} // namespace

Result<Equalized> equalize(const Graph &graph, std::span<const Site> sites, const Profile &profile,
                           const EqualizationRules &rules) {
  Equalized result;
  Scaler scaler(profile, result);
  for (ScalingPlan &plan : planScaling(graph, sites, profile, rules))
    scaler.add(std::move(plan), graph);
  result.graph = QC_TRY(Rewriter::run(
      graph, [&](Rewriter &rewriter, const Node &node) { return scaler.rewrite(rewriter, node); }));
  return result;
}

} // namespace qc
