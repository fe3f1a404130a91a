// ONNX's LayerNormalization, RMSNormalization, Attention and RotaryEmbedding.
#include "Import/Spelling.h"

#include <cmath>

namespace qc::onnx {
namespace {

Result<NodeSpec> normalization(NodeImport &node) {
  node.ignore({"stash_type"}); // Everything is computed in float32.
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", -1), node.type(0).rank()));
  float epsilon = node.find<float>("epsilon").value_or(1e-5F);
  NodeSpec spec{node.op(), QC_TRY(node.inputs()), {{"axis", axis}, {"epsilon", epsilon}}};
  if (node.op() != "LayerNormalization" || node.operation().outputs.size() == 1)
    return spec;
  Spelling s(node);
  Attributes over = {{"axes", axisRange(axis, node.type(0).rank())}, {"keepdims", int64_t{1}}};
  ValueId mean = s("ReduceMean", {node.input(0)}, over);
  ValueId centered = s("Sub", {node.input(0), mean});
  ValueId variance = s("ReduceMean", {s("Mul", {centered, centered})}, over);
  ValueId deviation = s("Sqrt", {s("Add", {variance, s.scalar(epsilon)})});
  return s.finish({s.add(spec), mean, s("Reciprocal", {deviation})});
}

/// An input as [batch, heads, positions, head size]. One of rank 3 has its heads side by side.
Result<ValueId> withHeads(NodeImport &node, Spelling &s, size_t position,
                          const std::string &count) {
  const Shape &shape = node.shape(position);
  int64_t heads = node.integer(count, 0);
  if (shape.size() == 4)
    return node.input(position);
  if (shape.size() != 3 || heads < 1)
    return invalidInput(quote(node.operation().inputs[position]), " is ", node.type(position),
                        ", and needs four axes, or three and ", count);
  ValueId split =
      s.reshape(node.input(position), {shape[0], shape[1], heads, floorDiv(shape[2], heads)});
  ValueId result = s.transpose(split, {0, 2, 1, 3});
  QC_TRY(s.status());
  return result;
}

/// Undoes withHeads() where the node's first input has rank 3.
Result<ValueId> likeFirstInput(NodeImport &node, Spelling &s, ValueId x) {
  QC_TRY(s.status());
  Shape shape = s.shape(x);
  if (node.type(0).rank() == 4)
    return x;
  if (shape.size() != 4)
    return invalidInput("its inputs broadcast to ", toString(shape));
  return s.reshape(s.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

class AttentionImport {
public:
  explicit AttentionImport(NodeImport &node) : node_(node), s_(node) {}

  Result<NodeSpec> run() {
    node_.ignore({"softmax_precision"}); // It is float32.
    ValueId queries = QC_TRY(withHeads(node_, s_, Queries, "q_num_heads"));
    ValueId keys = QC_TRY(withPast(Keys, PastKeys));
    ValueId values = QC_TRY(withPast(Values, PastValues));
    queryShape_ = s_.shape(queries);
    keyCount_ = s_.shape(keys)[2];
    float scale = QC_TRY(readScale());
    ValueIds operands = {queries, forEachHead(keys), forEachHead(values)};
    if (std::optional<ValueId> mask = QC_TRY(wholeMask()))
      operands.push_back(*mask);

    float cap = node_.find<float>("softcap").value_or(0);
    ValueIds stages = spellOut(operands, scale, cap);
    int64_t shown = node_.integer("qk_matmul_output_mode", 0);
    if (shown < 0 || shown >= std::ssize(stages))
      return invalidInput("qk_matmul_output_mode cannot be ", shown);
    ValueId result =
        cap > 0 ? s_("MatMul", {stages.back(), operands[2]})
                : s_("Attention", operands,
                     {{"scale", scale}, {"zeroes_masked_rows", int64_t{operands.size() > 3}}});
    return s_.finish({QC_TRY(likeFirstInput(node_, s_, result)), keys, values, stages[shown]});
  }

private:
  enum Input : size_t { Queries, Keys, Values, Mask, PastKeys, PastValues, KeyCounts };

  Result<float> readScale() {
    if (std::optional<float> scale = node_.find<float>("scale"))
      return *scale;
    if (!queryShape_[3].isConstant())
      return unsupported("its scale depends on free dimensions; give them sizes");
    return static_cast<float>(1 / std::sqrt(static_cast<double>(queryShape_[3].value())));
  }

  Result<ValueId> withPast(size_t position, size_t past) {
    ValueId present = QC_TRY(withHeads(node_, s_, position, "kv_num_heads"));
    if (node_.has(past))
      present = s_.concat({node_.input(past), present}, 2);
    QC_TRY(s_.status());
    return present;
  }

  /// Neighbouring heads of the queries share one of the keys and values.
  ValueId forEachHead(ValueId x) {
    Shape shape = s_.shape(x);
    if (shape[1] == queryShape_[1])
      return x;
    ValueId grouped = s_.reshape(x, {shape[0], shape[1], 1, shape[2], shape[3]});
    ValueId repeated = s_.expand(grouped, {floorDiv(queryShape_[1], shape[1]), 1, 1});
    return s_.reshape(repeated, {shape[0], queryShape_[1], shape[2], shape[3]});
  }

  ValueId hideUnless(ValueId isSeen, ValueId mask) {
    return s_("Where", {isSeen, mask, s_.scalar(-INFINITY)});
  }

  /// The keys past the end of a short mask are hidden.
  Result<ValueId> givenMask() {
    const Shape &shape = node_.shape(Mask);
    if (shape.empty() || shape.size() > 4)
      return invalidInput("its mask cannot have shape ", toString(shape));
    ValueId mask = node_.type(Mask).kind() == ElemKind::Bool
                       ? hideUnless(node_.input(Mask), s_.scalar(0))
                       : s_.cast(node_.input(Mask), ElemKind::Float32);
    Dim missing = keyCount_ - shape.back();
    if (!missing.isConstant() && node_.opset() > 23 && shape.back() == 1)
      return unsupported("its mask's padding depends on free dimensions; give them sizes");
    if (!missing.isConstant() || missing.value() <= 0 || (node_.opset() == 23 && shape.back() == 1))
      return mask;
    Ints pads(2 * shape.size());
    pads.back() = missing.value();
    return s_("Pad", {mask}, {{"pads", pads}, {"value", -INFINITY}});
  }

  /// What is added to the scores: the given mask, and minus infinity for keys out of reach.
  Result<std::optional<ValueId>> wholeMask() {
    std::optional<ValueId> mask;
    if (node_.has(Mask))
      mask = QC_TRY(givenMask());
    auto keepOnly = [&](ValueId isSeen) { mask = hideUnless(isSeen, mask ? *mask : s_.scalar(0)); };
    ValueId keys = s_.positions(keyCount_);
    ValueId firstQuery = s_.size(node_.has(PastKeys) ? node_.shape(PastKeys)[2] : 0);
    if (node_.has(KeyCounts)) {
      ValueId counts = s_.reshape(node_.input(KeyCounts), {queryShape_[0], 1, 1, 1});
      keepOnly(s_("Less", {keys, counts}));
      if (!node_.has(PastKeys))
        firstQuery = s_("Sub", {counts, s_.size(queryShape_[2])});
    }
    ValueId queries =
        s_("Add", {s_.reshape(s_.positions(queryShape_[2]), {queryShape_[2], 1}), firstQuery});
    ValueId ahead = s_("Sub", {keys, queries});
    int64_t right = node_.integer("right_window_size", -1);
    if (node_.integer("is_causal", 0) != 0)
      right = 0;
    if (right >= 0)
      keepOnly(s_("LessOrEqual", {ahead, s_.size(right)}));
    if (int64_t left = node_.integer("left_window_size", -1); left >= 0)
      keepOnly(s_("GreaterOrEqual", {ahead, s_.size(-left)}));
    return mask;
  }

  /// The scores: as they are, capped, masked, and as weights.
  ValueIds spellOut(const ValueIds &operands, float scale, float cap) {
    ValueId products = s_("MatMul", {operands[0], s_.transpose(operands[1], {0, 1, 3, 2})});
    ValueId scores = s_("Mul", {products, s_.scalar(scale)});
    ValueId capped = scores;
    if (cap > 0)
      capped = s_("Mul", {s_("Tanh", {s_("Div", {scores, s_.scalar(cap)})}), s_.scalar(cap)});
    ValueId masked = operands.size() > 3 ? s_("Add", {capped, operands[3]}) : capped;
    ValueId weights = s_("Softmax", {masked}, {{"axis", int64_t{3}}});
    if (operands.size() > 3) // A row with no key in reach gives NaN, and counts as zeros.
      weights = s_("Where", {s_("Equal", {weights, weights}), weights, s_.scalar(0)});
    return {scores, capped, masked, weights};
  }

  NodeImport &node_;
  Spelling s_;
  Shape queryShape_;
  Dim keyCount_;
};

Result<NodeSpec> attention(NodeImport &node) { return AttentionImport(node).run(); }

/// The cosines or sines as [batch, 1, positions, pairs].
Result<ValueId> anglesOf(NodeImport &node, Spelling &s, size_t position) {
  ValueId table =
      node.has(3) ? s("Gather", {node.input(position), node.input(3)}) : node.input(position);
  QC_TRY(s.status());
  Shape shape = s.shape(table);
  if (shape.size() != 3)
    return invalidInput("its angles have shape ", toString(shape), ", not three axes");
  shape.insert(shape.begin() + 1, 1);
  return s.reshape(table, shape);
}

Result<NodeSpec> rotaryEmbedding(NodeImport &node) {
  Spelling s(node);
  ValueId x = QC_TRY(withHeads(node, s, 0, "num_heads"));
  ValueId cosines = QC_TRY(anglesOf(node, s, 1));
  ValueId sines = QC_TRY(anglesOf(node, s, 2));
  Shape shape = s.shape(x);
  int64_t given = node.integer("rotary_embedding_dim", 0);
  Dim rotated = given > 0 ? given : shape[3];
  Dim pairs = floorDiv(rotated, 2);
  bool isInterleaved = node.integer("interleaved", 0) != 0;
  ValueId first = s.slice(x, 3, 0, pairs, isInterleaved ? 2 : 1);
  ValueId second = s.slice(x, 3, isInterleaved ? 1 : pairs, pairs, isInterleaved ? 2 : 1);
  ValueIds parts = {s("Sub", {s("Mul", {cosines, first}), s("Mul", {sines, second})}),
                    s("Add", {s("Mul", {sines, first}), s("Mul", {cosines, second})})};
  if (isInterleaved) {
    for (ValueId &part : parts)
      part = s.reshape(part, {shape[0], shape[1], shape[2], pairs, 1});
    parts = {s.reshape(s.concat(parts, 4), {shape[0], shape[1], shape[2], pairs * 2})};
  }
  if (pairs * 2 != shape[3])
    parts.push_back(s.slice(x, 3, pairs * 2, shape[3] - pairs * 2));
  return s.finish({QC_TRY(likeFirstInput(node, s, s.concat(parts, 3)))});
}

} // namespace

ImportRules transformerRules() {
  return {
      {"Attention", 3, attention},
      {"LayerNormalization", 2, normalization},
      {"RMSNormalization", 2, normalization},
      {"RotaryEmbedding", 3, rotaryEmbedding},
  };
}

} // namespace qc::onnx
