// Writes the quantized graph that a Placement describes.
#include "GraphWriter.h"

#include "Placement.h"
#include "Products.h"
#include "RowScaler.h"

#include "qc/Graph/Rewriter.h"
#include "qc/Tensor/Codes.h"
#include "qc/Tensor/FusedRows.h"
#include "qc/Transforms/Transforms.h"

namespace qc {
namespace {

/// What a graph and its bodies add up to.
struct Tally {
  WorkCounter counter;
  QuantizeSummary summary;
};

/// Writes one graph or body, which runs `rounds` times in a run of the model.
class GraphWriter {
public:
  GraphWriter(const QuantizeJob &job, Tally &tally, const Graph &graph, double rounds = 1)
      : job_(job), options_(job.options), tally_(tally), graph_(graph), rounds_(rounds),
        codes_(graph.values().size()) {}

  Result<Graph> run(const std::set<ValueId> &stateOutputs, bool isReached = true) {
    demands_ = findDemands(graph_, job_, stateOutputs, isReached);
    placement_ = QC_TRY(Placement::choose(graph_, demands_, job_.recipe));
    return Rewriter::run(
        graph_, [&](Rewriter &rewriter, const Node &node) { return rewrite(rewriter, node); });
  }

private:
  Quantization parametersOf(const Grid &grid) const {
    Quantization chosen = chooseParameters(grid.range, options_.schema, grid.storage);
    if (!job_.rules.hasUnsignedCodes)
      return chosen;
    return Quantization::perTensor(ElemKind::UInt8, chosen.scales[0], chosen.offsets[0] + 128);
  }

  std::string nameFor(Rewriter &rewriter, ValueId value, std::string_view suffix) const {
    return freshName(rewriter, concat(graph_.value(value).name, suffix));
  }

  /// The quantized counterpart of a source value, made once for each set of parameters.
  Result<ValueId> codesOf(Rewriter &rewriter, ValueId value, const Grid &grid) {
    Graph &target = rewriter.target();
    Quantization wanted = parametersOf(grid);
    ValueIds &made = codes_[indexOf(value)];
    for (ValueId codes : made)
      if (target.type(codes).quantization() == wanted)
        return codes;
    Grid own = *placement_->grid(value);
    bool isOwn = parametersOf(own) == wanted;
    std::string name = nameFor(rewriter, value, isOwn ? "_quantized" : "_rescaled");
    if (const Tensor *constant = graph_.constant(value))
      return made.emplace_back(target.addConstant(name, quantizeTensor(*constant, wanted)));
    ValueId from = isOwn ? rewriter.mapped(value) : QC_TRY(codesOf(rewriter, value, own));
    return made.emplace_back(
        QC_TRY(target.addNode({isOwn ? "Quantize" : "Rescale", {from}, {}, {}, {name}, wanted})));
  }

  /// Each product gets constants of its own, since the scales depend on its input and its bias.
  Status encodeConstants(Rewriter &rewriter, const Node &product, NodeSpec &spec) const {
    std::optional<Quantization> input;
    if (std::optional<Grid> grid = placement_->gridRead(product, 0))
      input = chooseParameters(grid->range, options_.schema, grid->storage);
    EncodedWeights encoded = QC_TRY(job_.recipe.encode(graph_, product, input));
    spec.operands[1] = rewriter.target().addConstant(
        nameFor(rewriter, product.result(), "_weight_codes"), encoded.weights);
    if (encoded.bias && encoded.bias->type().isQuantized() && job_.rules.hasFloatBias)
      encoded.bias = dequantizeTensor(*encoded.bias);
    if (encoded.bias) {
      spec.operands.resize(3);
      spec.operands[2] = rewriter.target().addConstant(
          nameFor(rewriter, product.result(), "_bias_codes"), *encoded.bias);
    }
    return {};
  }

  Status rewriteProduct(Rewriter &rewriter, const Node &node, NodeSpec &spec) {
    auto &reasons = demands_.floatReasons;
    if (!reasons.contains(&node) && !node.is("Attention") && graph_.constant(node.operands[1]))
      if (Status encoded = encodeConstants(rewriter, node, spec); !encoded) {
        if (encoded.error().kind == ErrorKind::Cancelled)
          return encoded;
        reasons[&node] = encoded.error().message;
      }
    QuantizeSummary &summary = tally_.summary;
    double multiplyAdds = rounds_ * tally_.counter.multiplyAddsOf(graph_, node);
    if (reasons.contains(&node)) {
      summary.floatMultiplyAdds += multiplyAdds;
      return {};
    }
    bool scalesRows = demands_.rowScalingProducts.contains(&node);
    ElemKind storage =
        (scalesRows ? demands_.rowScalingProducts : demands_.integerProducts).at(&node);
    bool isWide = storage == ElemKind::Int16 ||
                  rewriter.target().type(spec.operands[1]).kind() == ElemKind::Int16;
    (isWide ? summary.int16MultiplyAdds : summary.int8MultiplyAdds) += multiplyAdds;
    if (scalesRows)
      spec = QC_TRY(rowScaler_.spell(rewriter.target(), spec, storage,
                                     job_.recipe.productRecipe(graph_, node).rowOffset));
    if (node.is("Attention"))
      chooseAttentionWeights(node, storage, spec, multiplyAdds);
    return {};
  }

  void chooseAttentionWeights(const Node &node, ElemKind storage, NodeSpec &spec,
                              double multiplyAdds) {
    if (storage == ElemKind::Int8 && job_.recipe.productRecipe(graph_, node).hasWideWeights) {
      storage = ElemKind::Int16;
      spec.attributes["has_16_bit_weights"] = int64_t{1};
      double widened = multiplyAdds * tally_.counter.shareOfValues(graph_, node);
      tally_.summary.int8MultiplyAdds -= widened;
      tally_.summary.int16MultiplyAdds += widened;
    }
    if (options_.schema == Schema::Symmetric || options_.schema == Schema::PowerOfTwo)
      spec.attributes["weight_scale"] = parametersOf({{0, 1}, storage}).scales[0];
  }

  Status reportFloat(const Node &node) {
    const std::string &reason = demands_.floatReasons.at(&node);
    if (options_.requireAll && !job_.keptNodes.contains(&node))
      return unsupported(graph_.describe(node), " cannot be quantized: ", reason,
                         "; --keep-float lets it stay in float");
    tally_.summary.leftInFloat.push_back({graph_.describe(node), reason});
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

  Result<Graph> writeBody(const Node &node, const Graph &body) {
    bool isReached = options_.isDynamic;
    for (size_t i = 0; i < body.values().size() && !isReached; ++i)
      isReached = !body.values()[i].constant && job_.recipe.knows(body, static_cast<ValueId>(i));
    return GraphWriter(job_, tally_, body, rounds_ * tally_.counter.roundsOf(node))
        .run({}, isReached);
  }

  /// Results stay float32, with a Quantize after them. foldQuantization() joins the two where only
  /// the codes are read.
  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(spec, [&](const Graph &body) { return writeBody(node, body); }));
    if (factorCount(node) > 0)
      QC_TRY(rewriteProduct(rewriter, node, spec));
    else if (demands_.tableReaders.contains(&node))
      packTable(rewriter, node, spec);
    bool staysFloat = demands_.floatReasons.contains(&node);
    if (staysFloat)
      QC_TRY(reportFloat(node));
    for (size_t i = 0; i < node.operands.size() && !staysFloat; ++i)
      if (std::optional<Grid> grid = placement_->gridRead(node, i))
        spec.operands[i] = QC_TRY(codesOf(rewriter, node.operands[i], *grid));
    if (placement_->isRoundedForAll(node.result()))
      spec.resultNames[0] = nameFor(rewriter, node.result(), "_unrounded");
    QC_TRY(rewriter.copy(node, std::move(spec)));
    return addCodesOfResult(rewriter, node);
  }

  /// Right after their producer, a backend can fuse them.
  Status addCodesOfResult(Rewriter &rewriter, const Node &node) {
    ValueId result = node.result();
    std::optional<Grid> grid = placement_->grid(result);
    if (!grid)
      return {};
    ValueId codes = QC_TRY(codesOf(rewriter, result, *grid));
    if (std::optional<Grid> narrow = placement_->narrowGrid(result))
      QC_TRY(codesOf(rewriter, result, *narrow));
    if (placement_->isRoundedForAll(result)) {
      const std::string &name = graph_.value(result).name;
      rewriter.replace(result,
                       QC_TRY(rewriter.target().addNode({"Dequantize", {codes}, {}, {}, {name}})));
    }
    return {};
  }

  const QuantizeJob &job_;
  const QuantizeOptions &options_;
  Tally &tally_;
  const Graph &graph_;
  double rounds_;
  Demands demands_;
  std::optional<Placement> placement_;
  std::vector<ValueIds> codes_;
  RowScaler rowScaler_;
  /// For each embedding table, its rows and whether their parameters are float16.
  std::map<ValueId, std::pair<ValueId, bool>> packedTables_;
};

} // namespace

Result<QuantizedModel> writeQuantizedGraph(const Graph &graph, Recipe &recipe,
                                           const QuantizeOptions &options) {
  std::set<ValueId> stateOutputs;
  for (const StateLink &link : QC_TRY(linkStates(graph, options.states)))
    stateOutputs.insert(graph.outputs()[link.output].value);
  QuantizeJob job{options, rulesOf(options), QC_TRY(findTargetBackend(options.backend)), recipe,
                  QC_TRY(matchNodes(graph, options.keepFloat))};
  Tally tally{WorkCounter(graph)};
  Graph written = QC_TRY(GraphWriter(job, tally, graph).run(stateOutputs));
  written = QC_TRY(foldQuantization(QC_TRY(foldRescales(written))));
  return QuantizedModel{QC_TRY(fitToBackend(written, *job.backend)), std::move(tally.summary)};
}

} // namespace qc
