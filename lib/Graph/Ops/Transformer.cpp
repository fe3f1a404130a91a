// The layers of a transformer, each built from plainer ops.
#include "Ops/Ops.h"
#include "qc/Graph/Builder.h"

#include <limits>
#include <numeric>

namespace qc {
namespace {

using Formula = ValueId (*)(Builder &, const ValueIds &, const Attributes &);

/// Float16 operands are widened first, so that only the result is rounded.
OpDef layer(std::string name, std::string summary, int minOperands, int maxOperands,
            std::vector<AttributeSpec> attributes, Formula formula) {
  OpDef op{std::move(name), std::move(summary),    minOperands,
           maxOperands,     std::move(attributes), QuantRule::Computes};
  op.expand = [formula](Builder &b, ValueIds operands, const Attributes &given) -> ValueIds {
    bool isHalf = b.type(operands[0]).kind() == ElemKind::Float16;
    for (ValueId &operand : operands) {
      ElemKind kind = b.type(operand).real().kind();
      if (kind == ElemKind::Float16)
        operand = b.op("Cast", {operand}, {{"to", "float32"}});
      else if (kind != ElemKind::Float32)
        return {b.fail(unsupported("it takes float32 or float16 operands, not ", kind))};
    }
    ValueId result = formula(b, operands, given);
    return {isHalf ? b.op("Cast", {result}, {{"to", "float16"}}) : result};
  };
  return op;
}

Ints countFrom(int64_t first, int64_t end) {
  Ints numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

template <bool Centers>
ValueId normalize(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  ValueId x = operands[0];
  Type type = b.type(x);
  if (Status checked = checkAxis(attributes.integer("axis"), type); !checked)
    return b.fail(checked.error());
  Ints axes = countFrom(attributes.integer("axis"), type.rank());
  if (Centers)
    x = b.sub(x, b.mean(x, axes));
  ValueId variance = b.mean(b.mul(x, x), axes);
  ValueId deviation = b.op("Sqrt", {b.add(variance, b.scalar(attributes.real("epsilon")))});
  ValueId result = b.mul(b.mul(x, b.op("Reciprocal", {deviation})), operands[1]);
  if (operands.size() > 2)
    result = b.add(result, operands[2]);
  if (!std::ranges::equal(b.type(result).shape(), type.shape(), mayEqual))
    return b.fail(invalidInput("its scale or bias does not fit ", toString(type.shape())));
  return result;
}

ValueId positionsUpTo(Builder &b, const Dim &count) {
  return b.op("Range", {}, {{"count", Shape{count}}});
}

/// Query i sees keys 0 to i.
ValueId causalMask(Builder &b, const Type &queries, const Type &keys) {
  const Dim &queryCount = queries.dim(queries.rank() - 2);
  ValueId positions = b.reshape(positionsUpTo(b, queryCount), {queryCount, 1});
  return b.op("LessOrEqual", {positionsUpTo(b, keys.dim(keys.rank() - 2)), positions});
}

ValueId scoresOf(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  Type keys = b.type(operands[1]);
  // The mask is made first, so that the product can apply it.
  std::optional<ValueId> isSeen;
  if (attributes.integer("is_causal") != 0)
    isSeen = causalMask(b, Type(b.type(operands[0])), keys);
  Ints swapped = countFrom(0, keys.rank());
  std::swap(swapped[keys.rank() - 2], swapped.back());
  if (keys.isQuantized() && !keys.quantization().axis)
    b.quantized(keys.quantization());
  ValueId scores = b.matMul(operands[0], b.transpose(operands[1], swapped));
  if (attributes.real("scale") != 1)
    scores = b.mul(scores, b.scalar(attributes.real("scale")));
  if (operands.size() > 3)
    scores = b.add(scores, operands[3]);
  if (!isSeen)
    return scores;
  return b.op("Where", {*isSeen, scores, b.scalar(-std::numeric_limits<float>::infinity())});
}

/// With no scale given, they use all 8 bits, or 15: 16-bit products are quickest with no offset.
Quantization gridOfWeights(ElemKind storage, float scale) {
  if (scale != 0)
    return Quantization::perTensor(storage, scale, 0);
  if (sizeOf(storage) == 1)
    return Quantization::perTensor(storage, 1.0F / 255, static_cast<int32_t>(lowestOf(storage)));
  return Quantization::perTensor(ElemKind::Int16, 1.0F / 32767, 0);
}

/// The weights are rounded before they are normalized, so each row's largest has the top code and
/// the rounded weights still sum to one.
ValueId attendInIntegers(Builder &b, ValueId scores, ValueId values, const Attributes &attributes) {
  bool zeroesMaskedRows = attributes.integer("zeroes_masked_rows") != 0;
  Attributes eachRow = {{"axes", Ints{b.type(scores).rank() - 1}}};
  ValueId largest = b.op("ReduceMax", {scores}, eachRow);
  if (zeroesMaskedRows)
    largest = b.op("Max", {largest, b.scalar(std::numeric_limits<float>::lowest())});
  ValueId shifted = b.sub(scores, largest);
  bool isWide = attributes.integer("has_16_bit_weights") != 0;
  Quantization grid = gridOfWeights(isWide ? ElemKind::Int16 : b.type(values).kind(),
                                    attributes.real("weight_scale"));
  ValueId weights = b.quantized(grid).op("Exp", {shifted});
  ValueId total = b.op("ReduceSum", {weights}, eachRow);
  // Only a row with no weight at all sums to less than one.
  if (zeroesMaskedRows)
    total = b.op("Max", {total, b.scalar(0.5F)});
  return b.div(b.matMul(weights, values), total);
}

ValueId attend(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  ValueIds factors(operands.begin(), operands.begin() + 3);
  for (ValueId factor : factors)
    if (Status checked = checkMinimumRank(b.type(factor), 2); !checked)
      return b.fail(checked.error());
  ValueId scores = scoresOf(b, operands, attributes);
  if (std::ranges::all_of(factors, [&](ValueId id) { return b.type(id).isQuantized(); }))
    return attendInIntegers(b, scores, operands[2], attributes);
  ValueId weights = b.softmax(scores, b.type(scores).rank() - 1);
  if (attributes.integer("zeroes_masked_rows") != 0)
    weights = b.op("Where", {b.op("Equal", {weights, weights}), weights, b.scalar(0)});
  return b.matMul(weights, operands[2]);
}

} // namespace

OpDefs transformerOps() {
  std::vector<AttributeSpec> normalization = {required("axis", 0), {"epsilon", 1e-5F}};
  return {
      layer("LayerNormalization",
            "(x - mean) / sqrt(variance + epsilon) * scale + bias, over an axis and those after it",
            2, 3, normalization, normalize<true>),
      layer("RMSNormalization",
            "x / sqrt(mean of squares + epsilon) * scale, over an axis and those after it", 2, 2,
            normalization, normalize<false>),
      layer("Attention",
            "Softmax(q times the transpose of k * scale + mask) times v; in integers if q, k and v "
            "are quantized",
            3, 4,
            {required("scale", 1.0F),
             {"is_causal", 0},
             {"zeroes_masked_rows", 0},
             {"has_16_bit_weights", 0},
             {"weight_scale", 0.0F}},
            attend),
  };
}

} // namespace qc
