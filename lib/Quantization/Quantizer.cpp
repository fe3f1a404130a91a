// The steps from a float graph and its profile to a quantized graph.
#include "qc/Quantization/Quantizer.h"

#include "Balancing.h"
#include "GraphWriter.h"
#include "Outliers.h"
#include "Products.h"
#include "RowScaler.h"
#include "TargetRules.h"
#include "Weights.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Quantization/IoTypes.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

constexpr int64_t defaultBlockSize = 32;

class PlainRecipe : public Recipe {
public:
  PlainRecipe(const QuantizeOptions &options, const TamedGraph &tamed,
              const std::map<std::string, Floats> &balancingFactors)
      : options_(options), tamed_(tamed), balancingFactors_(balancingFactors) {}

  Result<RealRange> rangeOf(const Graph &graph, ValueId value, ElemKind storage) const override {
    const std::string &name = graph.value(value).name;
    if (!knows(graph, value))
      return invalidInput("the profile has no range for tensor ", quote(name));
    return calibrate(tamed_.profile.tensors.at(name), options_.calibration, options_.schema,
                     storage);
  }

  bool knows(const Graph &graph, ValueId value) const override {
    return tamed_.profile.tensors.contains(graph.value(value).name);
  }

  ProductRecipe productRecipe(const Graph &graph, const Node &product) const override {
    return {.scalesRows = options_.isDynamic ||
                          (!RowScaler::findObstacle(graph, product) &&
                           tamed_.unevenTensors.contains(graph.value(product.operands[0]).name))};
  }

  /// With 4-bit weights or scales found at run time, the bias stays float32.
  Result<EncodedWeights> encode(const Graph &graph, const Node &product,
                                const std::optional<Quantization> &input) override {
    bool isFourBit = options_.weightBits == 4 && product.is("FullyConnected");
    std::vector<double> means = inputMeans(graph, product);
    if (!isFourBit && input)
      return encodeWeights(graph, product, {input->scales[0], means}, options_);
    const Tensor &weights = *graph.constant(product.operands[1]);
    const Tensor *bias =
        product.operands.size() > 2 ? graph.constant(product.operands[2]) : nullptr;
    Node unbiased = product;
    unbiased.operands.resize(2);
    int64_t blockSize = options_.blockSize != 0 ? options_.blockSize : defaultBlockSize;
    EncodedWeights encoded =
        isFourBit ? EncodedWeights{encodeFourBitWeights(weights, blockSize, options_.schema)}
                  : QC_TRY(encodeWeights(graph, unbiased, {.scale = 1}, options_));
    if (bias && !means.empty() && product.is("FullyConnected"))
      encoded.bias = correctBias(*bias, weights, encoded.weights, means);
    return encoded;
  }

private:
  std::vector<double> inputMeans(const Graph &graph, const Node &product) const {
    const Value &input = graph.value(product.operands[0]);
    auto found = tamed_.profile.tensors.find(input.name);
    std::optional<int> axis = evenlyReadAxis(graph, product);
    if (!axis || found == tamed_.profile.tensors.end() || found->second.channelAxis != axis)
      return {};
    std::vector<double> means = found->second.channelMeans();
    if (input.type.dim(*axis) != std::ssize(means))
      return {};
    if (auto factors = balancingFactors_.find(input.name); factors != balancingFactors_.end())
      std::ranges::transform(means, factors->second, means.begin(), std::multiplies());
    return means;
  }

  const QuantizeOptions &options_;
  const TamedGraph &tamed_;
  const std::map<std::string, Floats> &balancingFactors_;
};

/// The graph that is quantized in the place of `graph`.
Result<Graph> checkedAndWidened(const Graph &graph, const QuantizeOptions &options) {
  if (graph.hasQuantizedValues())
    return invalidInput("the model is quantized already");
  if (options.weightBits != 4 && options.weightBits != 8)
    return invalidInput("weights can have 4 or 8 bits, not ", options.weightBits);
  if (options.blockSize != 0 && options.weightBits != 4)
    return invalidInput("only 4-bit weights have a block size");
  if (options.blockSize < 0 || options.blockSize > 256 || options.blockSize % 8 != 0)
    return invalidInput("the block size must be a multiple of 8 up to 256, not ",
                        options.blockSize);
  QC_TRY(linkStates(graph, options.states));
  QC_TRY(checkIoTypes(graph, options));
  Graph widened = QC_TRY(widenHalves(graph));
  NodeSet kept = QC_TRY(matchNodes(widened, options.keepFloat));
  // A bag's table is packed for the Gather inside it.
  return expandComposites(
      widened, [&](const Node &node) { return node.is("EmbeddingBag") && !kept.contains(&node); });
}

} // namespace

Status checkQuantizeRequest(const Graph &graph, const QuantizeOptions &options) {
  QC_TRY(checkedAndWidened(graph, QC_TRY(fitToTarget(options))));
  return {};
}

Result<QuantizedModel> quantize(const Graph &graph, const Profile &profile,
                                const QuantizeOptions &given) {
  return guardMemory([&]() -> Result<QuantizedModel> {
    StandardFloats floats;
    QuantizeOptions options = QC_TRY(fitToTarget(given));
    Graph widened = QC_TRY(checkedAndWidened(graph, options));
    const Profile none;
    const Profile &ranges = options.isDynamic ? none : profile;
    QC_TRY(checkProfileIsFor(ranges, graph, options.modelDigest));
    auto keptIn = [&](const Graph &stage) { return matchNodes(stage, options.keepFloat); };
    BalancedGraph balanced =
        QC_TRY(balanceChannels(widened, ranges, options, QC_TRY(keptIn(widened))));
    TamedGraph tamed = QC_TRY(tameOutliers(balanced.graph, ranges, QC_TRY(keptIn(balanced.graph)),
                                           !options.states.empty()));
    PlainRecipe recipe(options, tamed, balanced.factors);
    QuantizedModel model = QC_TRY(writeQuantizedGraph(tamed.graph, recipe, options));
    model.graph = QC_TRY(applyIoTypes(std::move(model.graph), ranges, options));
    return model;
  });
}

} // namespace qc
