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
  Recipe &recipe;
  NodeSet keptNodes;
  WorkCounter counter;
  QuantizeSummary summary;
};

/// Writes one graph or body, which runs `rounds` times in a run of the model.
class GraphWriter {
public:
  GraphWriter(Job &job, const Graph &graph, double rounds = 1)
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
        demands_.caches.insert({output, last->result()});
    placement_ = QC_TRY(Placement::choose(graph_, demands_, [&](ValueId value, ElemKind storage) {
      return rangeOf(value, storage);
    }));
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

  ProductRecipe recipeFor(const Node &product, bool isReached) const {
    if (job_.keptNodes.contains(&product))
      return {.floatReason = "it was asked to be kept in float"};
    if (!isReached)
      return {.floatReason = "no sample reached it"};
    if (std::optional<std::string> obstacle = findObstacle(graph_, product))
      return {.floatReason = obstacle};
    ProductRecipe recipe = job_.recipe.productRecipe(graph_, product);
    if (options_.activationBits == 16)
      recipe.storage = ElemKind::Int16;
    if (recipe.scalesRows && !recipe.floatReason)
      recipe.floatReason = RowScaler::findObstacle(graph_, product);
    return recipe;
  }

  void classify(const Node &node, bool isReached) {
    if (job_.keptNodes.contains(&node) || readsEmbeddingTable(graph_, node))
      demands_.floatNodes.insert(&node);
    if (factorCount(node) == 0)
      return;
    const ProductRecipe &recipe = products_[&node] = recipeFor(node, isReached);
    if (recipe.floatReason || recipe.scalesRows)
      demands_.floatNodes.insert(&node);
    else
      demands_.codeReaders[&node] = recipe.storage;
  }

  Result<RealRange> rangeOf(ValueId value, ElemKind storage) const {
    const Tensor *constant = graph_.constant(value);
    if (!constant)
      return job_.recipe.rangeOf(graph_, value, storage);
    auto [min, max] = std::ranges::minmax(constant->values<float>());
    return RealRange{min, max};
  }

  Quantization parametersOf(const Grid &grid) const {
    return chooseParameters(grid.range, options_.schema, grid.storage);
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
      input = parametersOf(*grid);
    EncodedWeights encoded = QC_TRY(job_.recipe.encode(graph_, product, input));
    spec.operands[1] = rewriter.target().addConstant(
        nameFor(rewriter, product.result(), "_weight_codes"), encoded.weights);
    if (encoded.bias) {
      spec.operands.resize(3);
      spec.operands[2] = rewriter.target().addConstant(
          nameFor(rewriter, product.result(), "_bias_codes"), *encoded.bias);
    }
    return {};
  }

  Status rewriteProduct(Rewriter &rewriter, const Node &node, NodeSpec &spec) {
    ProductRecipe &recipe = products_.at(&node);
    if (!recipe.floatReason && !node.is("Attention") && graph_.constant(node.operands[1]))
      if (Status encoded = encodeConstants(rewriter, node, spec); !encoded)
        recipe.floatReason = encoded.error().message;
    QuantizeSummary &summary = job_.summary;
    double multiplyAdds = rounds_ * job_.counter.multiplyAddsOf(graph_, node);
    if (recipe.floatReason) {
      summary.floatMultiplyAdds += multiplyAdds;
      summary.leftInFloat.push_back({graph_.describe(node), *recipe.floatReason});
      return {};
    }
    bool isWide = recipe.storage == ElemKind::Int16 ||
                  rewriter.target().type(spec.operands[1]).kind() == ElemKind::Int16;
    (isWide ? summary.int16MultiplyAdds : summary.int8MultiplyAdds) += multiplyAdds;
    if (recipe.scalesRows)
      spec = QC_TRY(rowScaler_.spell(rewriter.target(), spec, recipe.storage));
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
    return GraphWriter(job_, body, rounds_ * job_.counter.roundsOf(node)).run({}, isReached);
  }

  /// Results stay float32, with a Quantize after them. foldQuantization() joins the two where only
  /// the codes are read.
  Status rewrite(Rewriter &rewriter, const Node &node) {
    NodeSpec spec = rewriter.mappedSpec(node);
    QC_TRY(transformBodies(spec, [&](const Graph &body) { return writeBody(node, body); }));
    bool isProduct = factorCount(node) > 0;
    if (isProduct)
      QC_TRY(rewriteProduct(rewriter, node, spec));
    else if (demands_.floatNodes.contains(&node) && !job_.keptNodes.contains(&node))
      packTable(rewriter, node, spec);
    for (size_t i = 0; i < node.operands.size(); ++i)
      if (std::optional<Grid> grid = placement_->gridRead(node, i);
          grid && !(isProduct && products_.at(&node).floatReason))
        spec.operands[i] = QC_TRY(codesOf(rewriter, node.operands[i], *grid));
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
    if (demands_.caches.contains(result) && placement_->movesCodes(node)) {
      std::string name = nameFor(rewriter, result, "_dequantized");
      rewriter.replace(result,
                       QC_TRY(rewriter.target().addNode({"Dequantize", {codes}, {}, {}, {name}})));
    }
    return {};
  }

  Job &job_;
  const QuantizeOptions &options_;
  const Graph &graph_;
  double rounds_;
  Demands demands_;
  std::unordered_map<const Node *, ProductRecipe> products_;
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
  Job job{options, recipe, QC_TRY(matchNodes(graph, options.keepFloat)), WorkCounter(graph)};
  Graph spelled = QC_TRY(GraphWriter(job, graph).run(stateOutputs));
  return QuantizedModel{QC_TRY(foldQuantization(spelled)), std::move(job.summary)};
}

} // namespace qc
