// Writes the quantized graph that a Placement describes.
#include "qc/Quantization/Quantizer.h"

#include "Balancing.h"
#include "Outliers.h"
#include "Placement.h"
#include "Products.h"
#include "RowScaler.h"
#include "Weights.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Support/StandardFloats.h"
#include "qc/Tensor/Codes.h"
#include "qc/Tensor/FusedRows.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

constexpr int64_t defaultBlockSize = 32;

/// Smaller tables save too little, and narrower ones would be mostly scales.
bool readsEmbeddingTable(const Graph &graph, const Node &node) {
  constexpr int64_t leastSize = 1 << 16;
  constexpr int64_t leastColumns = 16;
  const Tensor *table = node.is("Gather") ? graph.constant(node.operands[0]) : nullptr;
  return table && table->kind() == ElemKind::Float32 && table->type().rank() == 2 &&
         node.attributes.integer("axis") == 0 && table->size() >= leastSize &&
         table->extents()[1] >= leastColumns && isFinite(*table);
}

/// What holds for a graph and all its bodies.
struct Job {
  const QuantizeOptions &options;
  const Profile &profile;
  const std::map<std::string, Floats> &balancingFactors;
  const std::set<std::string> &unevenTensors;
  NodeSet keptNodes;
  WorkCounter counter;
  QuantizeSummary summary;
};

/// Quantizes one graph or body, which runs `rounds` times in a run of the model.
class Quantizer {
public:
  Quantizer(Job &job, const Graph &graph, double rounds = 1)
      : job_(job), options_(job.options), graph_(graph), rounds_(rounds),
        codes_(graph.values().size()) {}

  /// `stateOutputs` are fed back, so those that are caches may be rounded.
  Result<Graph> run(const std::set<ValueId> &stateOutputs, bool isReached = true) {
    for (const Node &node : graph_.nodes())
      classify(node, isReached);
    for (ValueId output : stateOutputs)
      if (const Node *last = graph_.producer(beforeCast(output));
          last && last->is("Concat") &&
          std::ranges::count(graph_.inputs(), beforeCast(last->operands[0])) != 0)
        caches_.insert({output, last->result()});
    placement_ = QC_TRY(Placement::choose(graph_, floatReaders_, caches_,
                                          [&](ValueId value) { return rangeOf(value); }));
    return Rewriter::run(
        graph_, [&](Rewriter &rewriter, const Node &node) { return rewrite(rewriter, node); });
  }

private:
  /// A float16 model's state passes through a Cast at each end.
  ValueId beforeCast(ValueId value) const {
    const Node *cast = graph_.producer(value);
    bool widensOrNarrows = cast && cast->is("Cast") && isFloat(graph_.type(value).kind()) &&
                           isFloat(graph_.type(cast->operands[0]).kind());
    return widensOrNarrows ? cast->operands[0] : value;
  }

  void classify(const Node &node, bool isReached) {
    bool isKept = job_.keptNodes.contains(&node);
    if (isKept || readsEmbeddingTable(graph_, node))
      floatReaders_.insert(&node);
    if (factorCount(node) == 0)
      return;
    std::optional<std::string> reason = findObstacle(graph_, node);
    if (isKept)
      reason = "it was asked to be kept in float";
    else if (!isReached)
      reason = "no sample reached it";
    else if (!reason && options_.isDynamic)
      reason = RowScaler::findObstacle(graph_, node);
    if (reason)
      reasons_[&node] = *reason;
    if (reason || scalesRows(node))
      floatReaders_.insert(&node);
  }

  bool scalesRows(const Node &product) const {
    return options_.isDynamic ||
           (!RowScaler::findObstacle(graph_, product) &&
            job_.unevenTensors.contains(graph_.value(product.operands[0]).name));
  }

  Result<RealRange> rangeOf(ValueId id) const {
    const Value &value = graph_.value(id);
    if (value.constant) {
      auto [min, max] = std::ranges::minmax(value.constant->values<float>());
      return RealRange{min, max};
    }
    auto found = job_.profile.tensors.find(value.name);
    if (found == job_.profile.tensors.end())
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
    auto found = job_.profile.tensors.find(input.name);
    std::optional<int> axis = evenlyReadAxis(graph_, product);
    if (!axis || found == job_.profile.tensors.end() || found->second.channelAxis != axis)
      return {};
    std::vector<double> means = found->second.channelMeans();
    if (input.type.dim(*axis) != std::ssize(means))
      return {};
    if (auto factors = job_.balancingFactors.find(input.name);
        factors != job_.balancingFactors.end())
      std::ranges::transform(means, factors->second, means.begin(), std::multiplies());
    return means;
  }

  /// With 4-bit weights or scales found at run time, the bias stays float32.
  Result<EncodedWeights> encodedConstants(Node product) const {
    bool isFourBit = options_.weightBits == 4 && product.is("FullyConnected");
    std::vector<double> means = inputMeans(product);
    if (!isFourBit && !scalesRows(product))
      return encodeWeights(graph_, product, {parametersOf(product.operands[0]).scales[0], means},
                           options_);
    const Tensor &weights = *graph_.constant(product.operands[1]);
    const Tensor *bias =
        product.operands.size() > 2 ? graph_.constant(product.operands[2]) : nullptr;
    product.operands.resize(2);
    int64_t blockSize = options_.blockSize != 0 ? options_.blockSize : defaultBlockSize;
    EncodedWeights encoded =
        isFourBit ? EncodedWeights{encodeFourBitWeights(weights, blockSize, options_.schema)}
                  : QC_TRY(encodeWeights(graph_, product, {.scale = 1}, options_));
    if (bias && !means.empty() && product.is("FullyConnected"))
      encoded.bias = correctBias(*bias, weights, encoded.weights, means);
    return encoded;
  }

  /// Each product gets constants of its own, since the scales depend on its input and its bias.
  Status encodeConstants(Rewriter &rewriter, const Node &product, NodeSpec &spec) const {
    EncodedWeights encoded = QC_TRY(encodedConstants(product));
    spec.operands[1] = rewriter.target().addConstant(
        nameFor(rewriter, product.result(), "_weight_codes"), encoded.weights);
    if (encoded.bias)
      spec.operands[2] = rewriter.target().addConstant(
          nameFor(rewriter, product.result(), "_bias_codes"), *encoded.bias);
    return {};
  }

  Status rewriteProduct(Rewriter &rewriter, const Node &node, NodeSpec &spec) {
    if (!reasons_.contains(&node) && !node.is("Attention") && graph_.constant(node.operands[1]))
      if (Status encoded = encodeConstants(rewriter, node, spec); !encoded)
        reasons_[&node] = encoded.error().message;
    double multiplyAdds = rounds_ * job_.counter.multiplyAddsOf(graph_, node);
    if (reasons_.contains(&node)) {
      job_.summary.floatMultiplyAdds += multiplyAdds;
      job_.summary.leftInFloat.push_back({graph_.describe(node), reasons_.at(&node)});
      return {};
    }
    job_.summary.int8MultiplyAdds += multiplyAdds;
    if (scalesRows(node))
      spec = QC_TRY(rowScaler_.spell(rewriter.target(), spec));
    return {};
  }

  /// Float16 halves the scales' share of a 4-bit row. A table that it cannot span gets float32.
  void packTable(Rewriter &rewriter, const Node &gather, NodeSpec &spec) {
    ValueId table = gather.operands[0];
    int64_t columns = graph_.type(table).dim(1).value();
    for (bool isHalf : {options_.weightBits == 4, false}) {
      if (packedTables_.contains(table))
        break;
      RowFormat format{columns, options_.weightBits,
                       isHalf ? ElemKind::Float16 : ElemKind::Float32};
      if (Result<Tensor> rows = encodeFusedRows(*graph_.constant(table), format))
        packedTables_[table] = {
            rewriter.target().addConstant(nameFor(rewriter, table, "_rows"), *rows), isHalf};
    }
    if (!packedTables_.contains(table))
      return;
    auto [rows, isHalf] = packedTables_.at(table);
    spec.op = "GatherFusedRows";
    spec.operands[0] = rows;
    spec.attributes = {{"columns", columns},
                       {"bits", int64_t{options_.weightBits}},
                       {"has_float16_scales", int64_t{isHalf}}};
  }

  Result<Graph> quantizeBody(const Node &node, const Graph &body) {
    bool isReached = options_.isDynamic || std::ranges::any_of(body.values(), [&](const Value &v) {
                       return !v.constant && job_.profile.tensors.contains(v.name);
                     });
    return Quantizer(job_, body, rounds_ * job_.counter.roundsOf(node)).run({}, isReached);
  }

  /// Results stay float32, with a Quantize after them. foldQuantization() joins the two where only
  /// the codes are read.
  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(spec, [&](const Graph &body) { return quantizeBody(node, body); }));
    if (factorCount(node) > 0)
      QC_TRY(rewriteProduct(rewriter, node, spec));
    else if (floatReaders_.contains(&node) && !job_.keptNodes.contains(&node))
      packTable(rewriter, node, spec);
    for (size_t i = 0; i < node.operands.size(); ++i)
      if (placement_->readsCodes(node, i) && !reasons_.contains(&node))
        spec.operands[i] = QC_TRY(codesFor(rewriter, node, node.operands[i]));
    QC_TRY(rewriter.copy(node, std::move(spec)));
    if (!placement_->range(node.result()))
      return {};
    // Right after its producer, a backend can fuse it.
    ValueId codes = QC_TRY(codesOf(rewriter, node.result()));
    if (caches_.contains(node.result()) && placement_->movesCodes(node)) {
      std::string name = nameFor(rewriter, node.result(), "_dequantized");
      rewriter.replace(node.result(),
                       QC_TRY(rewriter.target().addNode({"Dequantize", {codes}, {}, {}, {name}})));
    }
    return {};
  }

  Job &job_;
  const QuantizeOptions &options_;
  const Graph &graph_;
  double rounds_;
  /// The nodes whose operands must not be rounded for them.
  NodeSet floatReaders_;
  /// Why each product that stays in float does.
  std::unordered_map<const Node *, std::string> reasons_;
  std::set<ValueId> caches_;
  std::optional<Placement> placement_;
  std::vector<std::optional<ValueId>> codes_;
  RowScaler rowScaler_;
  /// For each embedding table, its rows and whether their parameters are float16.
  std::map<ValueId, std::pair<ValueId, bool>> packedTables_;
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
  Graph widened = QC_TRY(widenHalves(graph));
  NodeSet kept = QC_TRY(matchNodes(widened, options.keepFloat));
  // A bag's table is packed for the Gather inside it.
  return expandComposites(
      widened, [&](const Node &node) { return node.is("EmbeddingBag") && !kept.contains(&node); });
}

} // namespace

Status checkQuantizeRequest(const Graph &graph, const QuantizeOptions &options) {
  QC_TRY(checkedAndWidened(graph, options));
  return {};
}

Result<QuantizedModel> quantize(const Graph &graph, const Profile &profile,
                                const QuantizeOptions &options) {
  return guardMemory([&]() -> Result<QuantizedModel> {
    StandardFloats floats;
    Graph widened = QC_TRY(checkedAndWidened(graph, options));
    const Profile none;
    const Profile &ranges = options.isDynamic ? none : profile;
    QC_TRY(checkProfileIsFor(ranges, graph, options.modelDigest));
    auto keptIn = [&](const Graph &stage) { return matchNodes(stage, options.keepFloat); };
    BalancedGraph balanced =
        QC_TRY(balanceChannels(widened, ranges, options, QC_TRY(keptIn(widened))));
    TamedGraph tamed = QC_TRY(tameOutliers(balanced.graph, ranges, QC_TRY(keptIn(balanced.graph)),
                                           !options.states.empty()));

    std::set<ValueId> stateOutputs;
    for (const StateLink &link : QC_TRY(linkStates(tamed.graph, options.states)))
      stateOutputs.insert(tamed.graph.outputs()[link.output].value);
    Job job{options,
            tamed.profile,
            balanced.factors,
            tamed.unevenTensors,
            QC_TRY(keptIn(tamed.graph)),
            WorkCounter(graph)};
    Graph spelled = QC_TRY(Quantizer(job, tamed.graph).run(stateOutputs));
    return QuantizedModel{QC_TRY(foldQuantization(spelled)), std::move(job.summary)};
  });
}

} // namespace qc
