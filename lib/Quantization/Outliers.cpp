#include "Outliers.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc {
namespace {

/// A tensor is left alone unless some channel reaches this much further than the median one.
constexpr float loudChannel = 4;
/// One scale leaves typical values too few codes if the largest is this many times their size.
constexpr double unevenCrest = 40;

float peakOf(RealRange range) { return std::max(-range.min, range.max); }

/// The square root shares each channel's excess evenly between the activations and the weights.
Floats factorsFor(const TensorProfile &tensor) {
  Floats peaks;
  std::ranges::transform(tensor.channelRanges, std::back_inserter(peaks), peakOf);
  std::ranges::sort(peaks);
  float median = peaks[peaks.size() / 2];
  Floats factors;
  if (median > 0 && peaks.back() > loudChannel * median)
    for (RealRange channel : tensor.channelRanges)
      factors.push_back(std::sqrt(median / std::clamp(peakOf(channel), median, median * 0x1p20F)));
  return factors;
}

TensorProfile scaledBy(TensorProfile tensor, const Floats &factors) {
  tensor.range = {};
  tensor.histogram = {};
  for (size_t c = 0; c < factors.size(); ++c) {
    RealRange &channel = tensor.channelRanges[c];
    channel = {channel.min * factors[c], channel.max * factors[c]};
    tensor.range = {std::min(tensor.range.min, channel.min),
                    std::max(tensor.range.max, channel.max)};
  }
  for (size_t c = 0; c < std::min(factors.size(), tensor.channelSums.size()); ++c)
    tensor.channelSums[c] = std::llround(static_cast<double>(tensor.channelSums[c]) * factors[c]);
  return tensor;
}

/// The typical size is the mean magnitude, which outliers move far less than the root mean square.
bool isUneven(RealRange range, const Histogram &histogram) {
  double sum = 0;
  for (size_t i = 0; i < histogram.counts.size(); ++i)
    sum += static_cast<double>(histogram.counts[i]) *
           std::abs(histogram.edge(i) + histogram.edge(i + 1)) / 2;
  return peakOf(range) * static_cast<double>(histogram.total() - histogram.zeros) >
         unevenCrest * sum;
}

/// A signal's level swings widely, and a recurrence builds on the errors of its quiet steps. A bias
/// that is corrected for the mean level would add to them.
void findSwingingLevels(const Graph &graph, bool includesConvolutions, TamedGraph &result) {
  for (const Node &node : graph.nodes()) {
    if (!node.is("FullyConnected") && !(includesConvolutions && node.is("Conv")))
      continue;
    auto found = result.profile.tensors.find(graph.value(node.operands[0]).name);
    if (found != result.profile.tensors.end() &&
        isUneven(found->second.range, found->second.histogram)) {
      result.unevenTensors.insert(found->first);
      found->second.channelSums.clear();
    }
  }
}

bool has(const Graph &root, std::string_view op) {
  bool isFound = false;
  forEachGraph(root, [&](const Graph &graph) {
    isFound |= std::ranges::any_of(graph.nodes(), [&](const Node &node) { return node.is(op); });
  });
  return isFound;
}

class Tamer {
public:
  Tamer(const Graph &graph, const NodeSet &keptNodes, TamedGraph &result)
      : graph_(graph), keptNodes_(keptNodes), result_(result) {}

  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    const TensorProfile *tensor = inputProfileOf(node);
    if (!tensor)
      return rewriter.copy(node, std::move(spec));
    Graph &target = rewriter.target();
    if (Floats factors = factorsFor(*tensor); !factors.empty()) {
      spec.operands[0] = QC_TRY(scaledInput(rewriter, node.operands[0], *tensor, factors));
      spec.operands[1] = target.addConstant(freshName(rewriter, spec.resultNames[0] + "_weights"),
                                            dividedWeights(node, factors));
    }
    const std::string &read = target.value(spec.operands[0]).name;
    if (isUneven(result_.profile.tensors.at(read).range, tensor->histogram))
      result_.unevenTensors.insert(read);
    return rewriter.copy(node, std::move(spec));
  }

private:
  /// Null unless the node multiplies by constant weights, and the profile has its input's channels.
  const TensorProfile *inputProfileOf(const Node &node) const {
    if (!node.is("FullyConnected") || keptNodes_.contains(&node))
      return nullptr;
    const Value &input = graph_.value(node.operands[0]);
    const Tensor *weights = graph_.constant(node.operands[1]);
    auto found = result_.profile.tensors.find(input.name);
    if (!weights || weights->kind() != ElemKind::Float32 || weights->size() == 0 ||
        found == result_.profile.tensors.end() ||
        found->second.channelAxis != input.type.rank() - 1 ||
        std::ssize(found->second.channelRanges) != weights->extents()[1])
      return nullptr;
    return &found->second;
  }

  Result<ValueId> scaledInput(Rewriter &rewriter, ValueId input, const TensorProfile &tensor,
                              const Floats &factors) {
    if (auto found = scaledInputs_.find(input); found != scaledInputs_.end())
      return found->second;
    std::string name = freshName(rewriter, graph_.value(input).name + "_tamed");
    ValueId constant = rewriter.target().addConstant(freshName(rewriter, name + "_factors"),
                                                     Tensor::of({std::ssize(factors)}, factors));
    result_.profile.tensors[name] = scaledBy(tensor, factors);
    return scaledInputs_[input] = QC_TRY(rewriter.target().addNode(
               {"Mul", {rewriter.mapped(input), constant}, {}, {}, {name}}));
  }

  Tensor dividedWeights(const Node &node, const Floats &factors) const {
    Tensor weights = *graph_.constant(node.operands[1]);
    std::span<float> values = weights.mutableValues<float>();
    for (size_t row = 0; row < values.size(); row += factors.size())
      for (size_t c = 0; c < factors.size(); ++c)
        values[row + c] /= factors[c];
    return weights;
  }

  const Graph &graph_;
  const NodeSet &keptNodes_;
  TamedGraph &result_;
  std::map<ValueId, ValueId> scaledInputs_;
};

} // namespace

Result<TamedGraph> tameOutliers(const Graph &graph, const Profile &profile,
                                const NodeSet &keptNodes, bool isStream) {
  TamedGraph result{graph, profile};
  if (!has(graph, "Attention")) {
    if (isStream || has(graph, "Loop"))
      forEachGraph(graph, [&](const Graph &part) { findSwingingLevels(part, isStream, result); });
    return result;
  }
  Tamer tamer(graph, keptNodes, result);
  result.graph = QC_TRY(Rewriter::run(
      graph, [&](Rewriter &rewriter, const Node &node) { return tamer.rewrite(rewriter, node); }));
  return result;
}

} // namespace qc
