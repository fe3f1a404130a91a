#include "Demands.h"

#include "Products.h"
#include "RowScaler.h"

#include "qc/Transforms/Transforms.h"

#include <array>

namespace qc {
namespace {

/// Ops whose result moves about as little as their operands do. Any other might blow a rounding
/// error up (Div, Exp), decide by it (Less, Floor) or single out a finer part (Slice).
constexpr std::array<std::string_view, 23> forgivingOps = {
    "Add",           "AveragePool", "Clip",       "Concat",  "Gelu",     "HardSigmoid",
    "HardSwish",     "LeakyRelu",   "Max",        "MaxPool", "Min",      "Mul",
    "PRelu",         "Pad",         "ReduceMean", "Relu",    "Reshape",  "ResizeLinear",
    "ResizeNearest", "Sigmoid",     "Sub",        "Swish",   "Transpose"};

/// Their constants after the first operand are parameters, which integer kernels keep in float too.
constexpr std::array<std::string_view, 4> opsWithParameters = {
    "BatchNormalization", "LayerNormalization", "Pow", "RMSNormalization"};

/// Smaller tables save too little, and narrower ones would be mostly scales.
bool readsEmbeddingTable(const Graph &graph, const Node &node) {
  constexpr int64_t leastSize = 1 << 16;
  constexpr int64_t leastColumns = 16;
  const Tensor *table = node.is("Gather") ? graph.constant(node.operands[0]) : nullptr;
  return table && table->kind() == ElemKind::Float32 && table->type().rank() == 2 &&
         node.attributes.integer("axis") == 0 && table->size() >= leastSize &&
         table->extents()[1] >= leastColumns && isFinite(*table);
}

class DemandFinder {
public:
  DemandFinder(const Graph &graph, const QuantizeJob &job, bool isReached)
      : graph_(graph), job_(job), isReached_(isReached),
        requiresAll_(job.options.requireAll && !job.options.isDynamic),
        followsConvolution_(graph.values().size()) {
    demands_.storage = job.options.activationBits == 16 ? ElemKind::Int16 : ElemKind::Int8;
  }

  Demands run(const std::set<ValueId> &stateOutputs) && {
    for (const Node &node : graph_.nodes()) {
      if (factorCount(node) > 0)
        classifyProduct(node);
      else if (job_.keptNodes.contains(&node))
        demands_.floatNodes.insert(&node);
      else if (node.op->rule != QuantRule::Never)
        classifyOther(node);
    }
    for (ValueId output : stateOutputs)
      if (const Node *last = graph_.producer(beforeCast(output));
          last && last->is("Concat") &&
          std::ranges::count(graph_.inputs(), beforeCast(last->operands[0])) != 0)
        demands_.caches.insert({output, last->result()});
    return std::move(demands_);
  }

private:
  /// A float16 model's state passes through a Cast at each end.
  ValueId beforeCast(ValueId value) const {
    const Node *cast = graph_.producer(value);
    bool widensOrNarrows = cast && cast->is("Cast") && isFloat(graph_.type(value).kind()) &&
                           isFloat(graph_.type(cast->operands[0]).kind());
    return widensOrNarrows ? cast->operands[0] : value;
  }

  void leaveInFloat(const Node &node, std::string reason) {
    demands_.floatNodes.insert(&node);
    demands_.floatReasons[&node] = std::move(reason);
  }

  /// None where the backend's way round does not serve this node.
  Support supportOf(const Node &node, ElemKind storage) const {
    Support support = job_.backend->support(graph_, node, storage);
    bool hasTable =
        isFunctionOfOneValue(node) && storage == ElemKind::Int8 && !job_.options.isDynamic;
    bool fails = (support == Support::Lookup && !hasTable) ||
                 (support == Support::Lowered && !canBeLowered(graph_, node));
    return fails ? Support::None : support;
  }

  std::string unsupportedReason() const {
    return concat("the backend ", quote(job_.options.backend), " runs it only in float");
  }

  ProductRecipe recipeFor(const Node &product) const {
    if (job_.keptNodes.contains(&product))
      return {.floatReason = "it was asked to be kept in float"};
    if (!isReached_)
      return {.floatReason = "no sample reached it"};
    if (std::optional<std::string> obstacle = findObstacle(graph_, product))
      return {.floatReason = obstacle};
    ProductRecipe recipe = job_.recipe.productRecipe(graph_, product);
    if (demands_.storage == ElemKind::Int16 || !job_.rules.allowsInt16)
      recipe.storage = demands_.storage;
    recipe.scalesRows &= job_.rules.allowsRowScaling;
    if (recipe.scalesRows && !recipe.floatReason)
      recipe.floatReason = RowScaler::findObstacle(graph_, product);
    if (!recipe.floatReason && supportOf(product, recipe.storage) == Support::None)
      recipe.floatReason = unsupportedReason();
    return recipe;
  }

  void classifyProduct(const Node &node) {
    ProductRecipe recipe = recipeFor(node);
    if (recipe.floatReason) {
      leaveInFloat(node, *recipe.floatReason);
    } else if (recipe.scalesRows) {
      demands_.floatNodes.insert(&node);
      demands_.rowScalingProducts[&node] = recipe.storage;
    } else {
      demands_.integerProducts[&node] = recipe.storage;
      followsConvolution_[indexOf(node.result())] = node.is("Conv");
      if (requiresAll_ || (node.is("Conv") && job_.rules.roundsConvolutions))
        demands_.codeGivers.insert(&node);
    }
  }

  std::optional<std::string> findObstacleToCodes(const Node &node) const {
    if (!isReached_)
      return "no sample reached it";
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value &operand = graph_.value(node.operands[i]);
      if (isFloat(operand.type.kind()) && operand.type.kind() != ElemKind::Float32)
        return concat("it reads ", operand.type.kind(), " values");
      if (operand.constant && isRoundedOperand(graph_, node, i) && !isFinite(*operand.constant))
        return concat(quote(operand.name), " holds NaN or an infinity");
    }
    return {};
  }

  void classifyOther(const Node &node) {
    if (std::ranges::none_of(node.operands,
                             [&](ValueId id) { return isFloat(graph_.type(id).kind()); }))
      return;
    if (job_.rules.allowsFusedRows && readsEmbeddingTable(graph_, node)) {
      demands_.floatNodes.insert(&node);
      demands_.tableReaders.insert(&node);
      return;
    }
    Support support = supportOf(node, demands_.storage);
    if (support == Support::None) {
      leaveInFloat(node, unsupportedReason());
    } else if (!requiresAll_ && support != Support::Lookup) {
      seekCodes(node);
    } else if (std::optional<std::string> obstacle = findObstacleToCodes(node)) {
      leaveInFloat(node, *obstacle);
    } else {
      demands_.codeReaders.insert(&node);
      demands_.codeGivers.insert(&node);
    }
  }

  /// Between convolutions that give codes, the target's own integer kernels save going to floats.
  void seekCodes(const Node &node) {
    auto follows = [&](ValueId id) -> bool { return followsConvolution_[indexOf(id)]; };
    if (!forgivesRounding(node) && node.op->rule != QuantRule::PassesThrough)
      return;
    followsConvolution_[indexOf(node.result())] = std::ranges::any_of(node.operands, follows);
    if (std::ranges::count(job_.rules.integerOps, node.op->name) != 0 &&
        std::ranges::all_of(node.operands, follows))
      demands_.codeSeekers.insert(&node);
  }

  const Graph &graph_;
  const QuantizeJob &job_;
  bool isReached_;
  bool requiresAll_;
  std::vector<bool> followsConvolution_;
  Demands demands_;
};

} // namespace

Demands findDemands(const Graph &graph, const QuantizeJob &job,
                    const std::set<ValueId> &stateOutputs, bool isReached) {
  return DemandFinder(graph, job, isReached).run(stateOutputs);
}

bool forgivesRounding(const Node &node) {
  return std::ranges::count(forgivingOps, node.op->name) != 0;
}

bool isRoundedOperand(const Graph &graph, const Node &node, size_t position) {
  const Value &operand = graph.value(node.operands[position]);
  return operand.type.kind() == ElemKind::Float32 &&
         !(operand.constant && position > 0 &&
           std::ranges::count(opsWithParameters, node.op->name) != 0);
}

} // namespace qc
