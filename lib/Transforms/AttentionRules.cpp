// The rule that recognises attention, and those that clear its way.
#include "Rules.h"

#include <limits>
#include <numeric>

namespace qc {
namespace {

constexpr int mostSteps = 8;
/// Softmax gives a score this low no weight beside an ordinary one.
constexpr float hiddenScore = -1e4F;
/// Adding an ordinary score to this changes nothing, so it may as well be added as filled in.
constexpr float absorbingScore = -1e30F;

/// Adds `value` to the scores or, if there is a fill, replaces those that the flags in it hide.
struct Mask {
  ValueId value;
  std::optional<float> fill;
  bool keepsWhereTrue = true;
};

/// What Softmax reads: a product, scaled and then masked.
struct Scores {
  const Node *product;
  float scale = 1;
  std::vector<Mask> masks;
  Shape batch; ///< The leading dimensions that the masks broadcast against.
  bool isReshaped = false;
};

Shape batchOf(const Shape &shape) { return {shape.begin(), shape.end() - 2}; }

class AttentionMatcher {
public:
  explicit AttentionMatcher(RuleContext &context) : context_(context), graph_(context.graph()) {}

  Replacement match(const NodeSpec &node) {
    const Node *regroup = regrouping(node.operands[0]);
    ValueId weights = regroup ? regroup->operands[0] : node.operands[0];
    const Node *guarded = guardedSoftmax(weights);
    const Node *softmax = guarded ? guarded : context_.absorbable(weights, "Softmax");
    if (!softmax || softmax->attributes.integer("axis") != graph_.type(weights).rank() - 1 ||
        !isMatrix(node.operands[1]))
      return noMatch;
    std::optional<Scores> scores = scoresOf(softmax->operands[0], 0);
    if (!scores)
      return noMatch;
    bool regroups = scores->isReshaped || regroup;
    if ((regroups && !canRegroup(*scores, node)) || !canAdd(scores->masks))
      return noMatch;

    ValueIds operands = {
        withoutScale(scores->product->operands[0], scores->scale),
        QC_TRY(transposed(withoutScale(scores->product->operands[1], scores->scale))),
        node.operands[1]};
    for (size_t i = 0; regroups && i < operands.size(); ++i)
      operands[i] = QC_TRY(regrouped(operands[i], scores->batch));
    if (!scores->masks.empty())
      operands.push_back(QC_TRY(additiveMask(scores->masks)));
    NodeSpec attention{
        "Attention",
        operands,
        {{"scale", scores->scale}, {"zeroes_masked_rows", int64_t{guarded != nullptr}}}};
    if (!regroups)
      return std::optional(attention);
    Shape shape = shapeOf(node.operands[0]);
    shape.back() = shapeOf(node.operands[1]).back();
    return std::optional(
        NodeSpec{"Reshape", {QC_TRY(context_.add("attention", attention))}, {{"shape", shape}}});
  }

private:
  const Shape &shapeOf(ValueId value) const { return graph_.type(value).shape(); }

  bool isMatrix(ValueId value) const {
    return graph_.type(value).rank() >= 2 && graph_.type(value).kind() == ElemKind::Float32;
  }

  /// The Reshape that gives `value`, if it leaves the last two dimensions alone.
  const Node *regrouping(ValueId value) const {
    const Node *reshape = context_.absorbable(value, "Reshape");
    if (!reshape || !isMatrix(value) || !isMatrix(reshape->operands[0]))
      return nullptr;
    return std::ranges::equal(std::span(shapeOf(value)).last(2),
                              std::span(shapeOf(reshape->operands[0])).last(2))
               ? reshape
               : nullptr;
  }

  /// The Softmax, if `value` is its result with zeros for NaN.
  const Node *guardedSoftmax(ValueId value) const {
    const Node *where = context_.absorbable(value, "Where");
    if (!where)
      return nullptr;
    const Node *test = graph_.producer(where->operands[0]);
    bool keepsWhereTrue = test && test->is("Equal");
    if (test && test->is("Not"))
      test = context_.producer(test->operands[0], "Equal");
    ValueId weights = where->operands[keepsWhereTrue ? 1 : 2];
    if (!test || !(test->is("IsNaN") || test->is("Equal")) ||
        std::ranges::count(test->operands, weights) != std::ssize(test->operands) ||
        context_.scalar(where->operands[keepsWhereTrue ? 2 : 1]) != 0.0F ||
        context_.readerCount(weights) != test->operands.size() + 1)
      return nullptr;
    return context_.producer(weights, "Softmax");
  }

  /// The operand and the factor, if `value` is a multiple of it.
  std::optional<std::pair<ValueId, float>> multipleOf(ValueId value) const {
    const Node *node = context_.absorbable(value);
    if (!node || !(node->is("Mul") || node->is("Div")))
      return {};
    for (auto [x, constant] : bothOrders(node->operands))
      if (std::optional<float> number = context_.scalar(constant);
          number && shapeOf(x) == shapeOf(value) && (node->is("Mul") || x == node->operands[0]))
        return std::pair(x, node->is("Mul") ? *number : 1 / *number);
    return {};
  }

  ValueId withoutScale(ValueId value, float &scale) const {
    auto [x, factor] = multipleOf(value).value_or(std::pair(value, 1.0F));
    scale *= factor;
    return x;
  }

  std::optional<ValueId> flagsOf(ValueId number) const {
    const Node *cast = context_.producer(number, "Cast");
    if (cast && graph_.type(cast->operands[0]).kind() == ElemKind::Bool)
      return cast->operands[0];
    return {};
  }

  bool isNegationOf(ValueId a, ValueId b) const {
    const Node *negation = context_.producer(a, "Not");
    return negation && negation->operands[0] == b;
  }

  /// tf2onnx writes a Where as x * keep + fill. With fixed sizes both have become constants.
  std::optional<Mask> selectionOf(ValueId keep, ValueId fill) const {
    const Tensor *kept = context_.floats(keep);
    if (const Tensor *filled = context_.floats(fill); kept && filled) {
      auto agrees = [](float k, float f) { return k == 1 || (k == 0 && f <= absorbingScore); };
      if (kept->type() == filled->type() &&
          std::ranges::equal(kept->values<float>(), filled->values<float>(), agrees))
        return Mask{fill};
    }
    std::optional<ValueId> shown = flagsOf(keep);
    if (const Node *mul = context_.producer(fill, "Mul"); mul && shown)
      for (auto [flags, constant] : bothOrders(mul->operands))
        if (std::optional<ValueId> hidden = flagsOf(flags);
            hidden && context_.scalar(constant) &&
            (isNegationOf(*hidden, *shown) || isNegationOf(*shown, *hidden)))
          return Mask{*shown, context_.scalar(constant)};
    return {};
  }

  /// Each way to read `node` as a mask over one of its operands.
  std::vector<std::pair<ValueId, Mask>> maskingsOf(const Node &node) const {
    std::vector<std::pair<ValueId, Mask>> found;
    for (size_t kept = 1; node.is("Where") && kept <= 2; ++kept)
      if (std::optional<float> fill = context_.scalar(node.operands[3 - kept]))
        found.emplace_back(node.operands[kept], Mask{node.operands[0], fill, kept == 1});
    if (!node.is("Add"))
      return found;
    for (auto [x, added] : bothOrders(node.operands)) {
      found.emplace_back(x, Mask{added});
      if (const Node *mul = context_.absorbable(x, "Mul"))
        for (auto [kept, keep] : bothOrders(mul->operands))
          if (std::optional<Mask> selection = selectionOf(keep, added))
            found.emplace_back(kept, *selection);
    }
    return found;
  }

  std::optional<Scores> scoresOf(ValueId value, int steps) const {
    const Node *node = context_.absorbable(value);
    if (!node || steps > mostSteps || !isMatrix(value))
      return {};
    if (node->is("MatMul") && isMatrix(node->operands[0]) && isMatrix(node->operands[1]))
      return Scores{.product = node, .batch = batchOf(shapeOf(value))};
    if (regrouping(value)) {
      std::optional<Scores> scores = scoresOf(node->operands[0], steps + 1);
      if (scores)
        scores->isReshaped = true;
      return scores;
    }
    if (auto multiple = multipleOf(value)) {
      std::optional<Scores> scores = scoresOf(multiple->first, steps + 1);
      if (!scores || !scores->masks.empty())
        return {};
      scores->scale *= multiple->second;
      return scores;
    }
    for (const auto &[masked, mask] : maskingsOf(*node)) {
      std::optional<Scores> scores = scoresOf(masked, steps + 1);
      if (!scores || (scores->isReshaped && !scores->masks.empty() &&
                      scores->batch != batchOf(shapeOf(masked))))
        continue;
      scores->batch = batchOf(shapeOf(masked));
      scores->masks.push_back(mask);
      return scores;
    }
    return {};
  }

  /// Stacks of matrices can take any shape as long as none is broadcast.
  bool canRegroup(const Scores &scores, const NodeSpec &last) const {
    auto isPlain = [&](const ValueIds &factors) {
      Shape batch = batchOf(shapeOf(factors[0]));
      return batch == batchOf(shapeOf(factors[1])) &&
             elementCount(batch) == elementCount(scores.batch);
    };
    return isPlain(scores.product->operands) && isPlain(last.operands);
  }

  static bool canAdd(const std::vector<Mask> &masks) {
    return std::ranges::all_of(masks, [&](const Mask &mask) {
      return !mask.fill || *mask.fill <= (masks.size() == 1 ? hiddenScore : absorbingScore);
    });
  }

  Result<ValueId> additiveMask(const std::vector<Mask> &masks) {
    std::optional<ValueId> sum;
    for (const auto &[value, fill, keepsWhereTrue] : masks) {
      if (!fill) {
        sum = sum ? QC_TRY(context_.add("mask", {"Add", {*sum, value}})) : value;
        continue;
      }
      // A row that is filled all over must still weigh its keys evenly.
      float added = *fill <= absorbingScore ? *fill : std::numeric_limits<float>::lowest();
      ValueIds operands = {value, sum ? *sum : context_.addConstant("shown", Tensor::scalar(0.0F)),
                           context_.addConstant("hidden", Tensor::scalar(added))};
      if (!keepsWhereTrue)
        std::swap(operands[1], operands[2]);
      sum = QC_TRY(context_.add("mask", {"Where", operands}));
    }
    return *sum;
  }

  Result<ValueId> regrouped(ValueId matrices, Shape shape) {
    shape.insert(shape.end(), shapeOf(matrices).end() - 2, shapeOf(matrices).end());
    if (const Node *reshape = context_.producer(matrices, "Reshape"))
      matrices = shapeOf(matrices) == shape ? matrices : reshape->operands[0];
    if (shapeOf(matrices) == shape)
      return matrices;
    return context_.add("heads", {"Reshape", {matrices}, {{"shape", shape}}});
  }

  /// Swaps the last two axes, which mostly undoes what the exporter did to the keys.
  Result<ValueId> transposed(ValueId matrices) {
    if (const Node *reshape = regrouping(matrices))
      return regrouped(QC_TRY(transposed(reshape->operands[0])), batchOf(shapeOf(matrices)));
    Ints order(shapeOf(matrices).size());
    std::iota(order.begin(), order.end(), 0);
    if (const Node *transpose = context_.producer(matrices, "Transpose")) {
      order = transpose->attributes.integers("perm");
      matrices = transpose->operands[0];
    }
    std::swap(order[order.size() - 2], order.back());
    if (std::ranges::is_sorted(order))
      return matrices;
    return context_.add("keys", {"Transpose", {matrices}, {{"perm", order}}});
  }

  RuleContext &context_;
  const Graph &graph_;
};

} // namespace

Replacement joinReshapes(RuleContext &context, const NodeSpec &node) {
  if (node.op != "Reshape")
    return noMatch;
  if (context.graph().type(node.operands[0]).shape() == node.attributes.shape("shape"))
    return std::optional(NodeSpec{"Identity", node.operands});
  if (const Node *earlier = context.absorbable(node.operands[0], "Reshape"))
    return std::optional(NodeSpec{"Reshape", earlier->operands, node.attributes});
  return noMatch;
}

Replacement sliceSizes(RuleContext &context, const NodeSpec &node) {
  const Node *sizes = node.op == "Slice" ? context.producer(node.operands[0], "Sizes") : nullptr;
  if (!sizes || node.attributes.integers("steps") != Ints{1} ||
      !isStatic(node.attributes.shape("starts")) || !isStatic(node.attributes.shape("sizes")))
    return noMatch;
  Shape values(node.attributes.shape("sizes")[0].value());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = sizes->attributes.shape("values")[node.attributes.shape("starts")[0].value() + i];
  return std::optional(NodeSpec{"Sizes", {}, {{"values", values}}});
}

Replacement joinAttention(RuleContext &context, const NodeSpec &node) {
  return node.op == "MatMul" ? AttentionMatcher(context).match(node) : noMatch;
}

} // namespace qc
