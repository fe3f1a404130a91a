// Writes the quantized graph that a Placement describes.
#include "qc/Quantization/Quantizer.h"

#include "Balancing.h"
#include "Placement.h"
#include "Weights.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Tensor/Codes.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

/// Why a product cannot be an integer kernel, whatever the profile says.
std::optional<std::string> findObstacle(const Graph &graph, const Node &product) {
  for (ValueId operand : product.operands) {
    if (graph.type(operand).kind() != ElemKind::Float32)
      return concat("it multiplies ", graph.type(operand).kind(), " values");
    const Tensor *constant = graph.constant(operand);
    if (constant && constant->size() == 0)
      return "it has no weights";
    if (constant && !isFinite(*constant))
      return concat(quote(graph.value(operand).name), " holds NaN or an infinity");
  }
  return {};
}

/// The input's channel axis, if each weight meets about the mean of its channel. That is not so
/// where a window mostly covers padding.
std::optional<int> evenlyReadAxis(const Graph &graph, const Node &product) {
  const Type &input = graph.type(product.operands[0]);
  if (product.is("FullyConnected"))
    return input.rank() - 1;
  if (!product.is("Conv"))
    return {};
  Ints dilations = product.attributes.integers("dilations");
  dilations.resize(input.rank() - 2, 1);
  for (int i = 2; i < input.rank(); ++i) {
    int64_t reach = (graph.type(product.operands[1]).dim(i).value() - 1) * dilations[i - 2];
    if (input.dim(i).isConstant() && input.dim(i).value() <= reach)
      return {};
  }
  return 1;
}

/// A free dimension counts as 1 where it leads an input's shape, as a batch does.
DimBindings nominalSizes(const Graph &graph) {
  constexpr int64_t nominalLength = 256;
  std::set<std::string> leading;
  for (ValueId input : graph.inputs())
    if (graph.type(input).rank() > 0)
      graph.type(input).dim(0).collectSymbols(leading);
  DimBindings sizes;
  for (const std::string &name : graph.freeDims())
    sizes[name] = leading.contains(name) ? 1 : nominalLength;
  return sizes;
}

double multiplyAddsOf(const Graph &graph, const Node &product, const DimBindings &sizes) {
  Shape factors = graph.type(product.result()).shape();
  factors.push_back(product.op->productsPerOutput(graph.type(product.operands[0]).real(),
                                                  graph.type(product.operands[1]).real()));
  double count = 1;
  for (int64_t factor : extentsOf(bindShape(factors, sizes)))
    count *= static_cast<double>(std::max<int64_t>(factor, 0));
  return count;
}

class Quantizer {
public:
  Quantizer(const BalancedGraph &source, const Profile &profile, const QuantizeOptions &options)
      : graph_(source.graph), factors_(source.factors), profile_(profile), options_(options),
        codes_(graph_.values().size()) {}

  Result<QuantizedModel> run() {
    floatNodes_ = QC_TRY(matchNodes(graph_, options_.keepFloat));
    for (const Node &node : graph_.nodes()) {
      if (node.op->rule != QuantRule::Multiplies)
        continue;
      if (floatNodes_.contains(&node))
        reasons_[&node] = "it was asked to be kept in float";
      else if (std::optional<std::string> obstacle = findObstacle(graph_, node))
        reasons_[&node] = *obstacle;
      if (reasons_.contains(&node))
        floatNodes_.insert(&node);
    }
    placement_ = QC_TRY(
        Placement::choose(graph_, floatNodes_, [&](ValueId value) { return rangeOf(value); }));
    Graph spelled = QC_TRY(Rewriter::run(
        graph_, [&](Rewriter &rewriter, const Node &node) { return rewrite(rewriter, node); }));
    return QuantizedModel{QC_TRY(foldQuantization(spelled)), summarize()};
  }

private:
  Result<RealRange> rangeOf(ValueId id) const {
    const Value &value = graph_.value(id);
    if (value.constant) {
      auto [min, max] = std::ranges::minmax(value.constant->values<float>());
      return RealRange{min, max};
    }
    auto found = profile_.tensors.find(value.name);
    if (found == profile_.tensors.end())
      return invalidInput("the profile has no range for tensor ", quote(value.name));
    return calibrate(found->second, options_.calibration, options_.schema);
  }

  Quantization parametersOf(ValueId value) const {
    return chooseParameters(*placement_->range(value), options_.schema);
  }

  std::string nameFor(Rewriter &rewriter, ValueId value, std::string_view suffix) const {
    return freshName(rewriter, concat(graph_.value(value).name, suffix));
  }

  /// The quantized counterpart of a source value, made once.
  Result<ValueId> codesOf(Rewriter &rewriter, ValueId value) {
    std::optional<ValueId> &codes = codes_[indexOf(value)];
    if (codes)
      return *codes;
    std::string name = nameFor(rewriter, value, "_quantized");
    if (const Tensor *constant = graph_.constant(value))
      codes = rewriter.target().addConstant(name, quantizeTensor(*constant, parametersOf(value)));
    else
      codes = QC_TRY(rewriter.target().addNode(
          {"Quantize", {rewriter.mapped(value)}, {}, {}, {name}, parametersOf(value)}));
    return *codes;
  }

  Result<ValueId> codesFor(Rewriter &rewriter, const Node &reader, ValueId value) {
    ValueId codes = QC_TRY(codesOf(rewriter, value));
    if (!placement_->movesCodes(reader) || parametersOf(value) == parametersOf(reader.result()))
      return codes;
    std::string name = nameFor(rewriter, value, "_rescaled");
    return rewriter.target().addNode(
        {"Rescale", {codes}, {}, {}, {name}, parametersOf(reader.result())});
  }

  std::vector<double> inputMeans(const Node &product) const {
    const Value &input = graph_.value(product.operands[0]);
    auto found = profile_.tensors.find(input.name);
    std::optional<int> axis = evenlyReadAxis(graph_, product);
    if (!axis || found == profile_.tensors.end() || found->second.channelAxis != axis)
      return {};
    std::vector<double> means = found->second.channelMeans();
    if (input.type.dim(*axis) != std::ssize(means))
      return {};
    if (auto factors = factors_.find(input.name); factors != factors_.end())
      std::ranges::transform(means, factors->second, means.begin(), std::multiplies());
    return means;
  }

  /// Each product gets constants of its own, since the scales depend on its input and its bias.
  Status encodeConstants(Rewriter &rewriter, const Node &product, NodeSpec &spec) const {
    ProductInput input{parametersOf(product.operands[0]).scales[0], inputMeans(product)};
    EncodedWeights encoded = QC_TRY(encodeWeights(graph_, product, input, options_));
    spec.operands[1] = rewriter.target().addConstant(
        nameFor(rewriter, product.result(), "_weight_codes"), encoded.weights);
    if (encoded.bias)
      spec.operands[2] = rewriter.target().addConstant(
          nameFor(rewriter, product.result(), "_bias_codes"), *encoded.bias);
    return {};
  }

  /// Results stay float32, with a Quantize after them. foldQuantization() joins the two where only
  /// the codes are read.
  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    bool isInteger = node.op->rule == QuantRule::Multiplies && !floatNodes_.contains(&node);
    if (isInteger && graph_.constant(node.operands[1]))
      if (Status encoded = encodeConstants(rewriter, node, spec); !encoded)
        reasons_[&node] = encoded.error().message;
    for (size_t i = 0; i < node.operands.size(); ++i)
      if (placement_->readsCodes(node, i) && !reasons_.contains(&node))
        spec.operands[i] = QC_TRY(codesFor(rewriter, node, node.operands[i]));
    QC_TRY(rewriter.copy(node, std::move(spec)));
    // Right after its producer, a backend can fuse it.
    if (placement_->range(node.result()))
      QC_TRY(codesOf(rewriter, node.result()));
    return {};
  }

  QuantizeSummary summarize() const {
    QuantizeSummary summary;
    DimBindings sizes = nominalSizes(graph_);
    for (const Node &node : graph_.nodes()) {
      if (node.op->rule != QuantRule::Multiplies)
        continue;
      bool isFloat = reasons_.contains(&node);
      (isFloat ? summary.floatMultiplyAdds : summary.int8MultiplyAdds) +=
          multiplyAddsOf(graph_, node, sizes);
      if (isFloat)
        summary.leftInFloat.push_back({graph_.describe(node), reasons_.at(&node)});
    }
    return summary;
  }

  const Graph &graph_;
  const std::map<std::string, Floats> &factors_;
  const Profile &profile_;
  const QuantizeOptions &options_;
  NodeSet floatNodes_;
  /// Why each product that stays in float does.
  std::unordered_map<const Node *, std::string> reasons_;
  std::optional<Placement> placement_;
  std::vector<std::optional<ValueId>> codes_;
};

} // namespace

Status checkQuantizeRequest(const Graph &graph, const QuantizeOptions &options) {
  if (graph.hasQuantizedValues())
    return invalidInput("the model is quantized already");
  QC_TRY(matchNodes(graph, options.keepFloat));
  return {};
}

Result<QuantizedModel> quantize(const Graph &graph, const Profile &profile,
                                const QuantizeOptions &options) {
  return guardMemory([&]() -> Result<QuantizedModel> {
    QC_TRY(checkQuantizeRequest(graph, options));
    QC_TRY(checkProfileIsFor(profile, graph, options.modelDigest));
    NodeSet kept = QC_TRY(matchNodes(graph, options.keepFloat));
    BalancedGraph balanced = QC_TRY(balanceChannels(graph, profile, options, kept));
    return Quantizer(balanced, profile, options).run();
  });
}

} // namespace qc
