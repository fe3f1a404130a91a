// The ops of models that are quantized at run time: products of bare integers, and their source.
#include "Import/Spelling.h"

namespace qc::onnx {
namespace {

using enum ElemKind;

/// Nothing if it is computed. One that is left out is 0.
std::optional<Ints> knownOffsets(NodeImport &node, size_t position) {
  if (!node.has(position))
    return Ints{0};
  std::optional<Tensor> known = node.known(position);
  return known ? std::optional(known->toVector<int64_t>()) : std::nullopt;
}

/// sum((q - z) * w) = sum(q * w) - z * sum(w), so a zero point that is computed corrects the sums
/// afterwards, and the product stays one of bytes.
class IntegerProduct {
public:
  IntegerProduct(NodeImport &node, Attributes attributes)
      : node_(node), s_(node), attributes_(std::move(attributes)),
        isConvolution_(node.op() == "ConvInteger") {
    std::optional<Ints> offsets = knownOffsets(node, 3);
    bool areFixed = node.graph().constant(node.input(1)) != nullptr;
    if (offsets && (offsets->size() == 1 || (areFixed && node.type(3).rank() == 1)))
      weightOffsets_ = offsets;
  }

  Result<NodeSpec> run() {
    if (std::optional<Ints> offsets = knownOffsets(node_, 2); offsets && offsets->size() == 1)
      return s_.finish({timesWeights(node_.input(0), offsets->front())});
    // Every row, or image, has the same sums of weights.
    Shape least = node_.shape(0);
    std::fill_n(least.begin(), isConvolution_ ? 1 : least.size() - 1, 1);
    ValueId sums = timesWeights(node_.input(0), 0);
    return s_.finish({corrected(sums, timesWeights(ones(least), 0), 2, 1)});
  }

private:
  ValueId ones(const Shape &shape) {
    return s_.expand(s_.constant(Tensor::scalar<uint8_t>(1)), shape);
  }

  ValueId timesWeights(ValueId input, int64_t offset) {
    NodeSpec spec{node_.op(), {input, node_.input(1)}, attributes_};
    spec.attributes["input_offset"] = offset;
    spec.attributes["weight_offsets"] = weightOffsets_.value_or(Ints());
    ValueId sums = s_.add(spec);
    if (weightOffsets_)
      return sums;
    spec.operands[1] = ones(node_.shape(1));
    return corrected(sums, s_.add(spec), 3, isConvolution_ ? node_.type(1).rank() - 2 : 0);
  }

  /// A vector of zero points lies along the axis that has `axesAfter` others behind it.
  ValueId corrected(ValueId sums, ValueId otherSums, size_t zeroPoint, int axesAfter) {
    Shape shape = node_.shape(zeroPoint);
    if (elementCount(shape) == 1)
      shape.clear();
    else if (shape.size() == 1)
      shape.resize(1 + axesAfter, 1);
    ValueId offsets = s_.reshape(s_.cast(node_.input(zeroPoint), Int32), shape);
    return s_("Sub", {sums, s_("Mul", {otherSums, offsets})});
  }

  NodeImport &node_;
  Spelling s_;
  Attributes attributes_;
  bool isConvolution_;
  std::optional<Ints> weightOffsets_; ///< If the op itself can take them.
};

Result<NodeSpec> integerProduct(NodeImport &node) {
  for (size_t position = 0; position < 2; ++position) {
    const Type &type = node.type(position);
    if (type.rank() == 0 || (type.kind() != Int8 && type.kind() != UInt8) ||
        (node.has(position + 2) && node.type(position + 2).kind() != type.kind()))
      return invalidInput("it takes arrays of bytes with zero points of their kind, not ", type);
  }
  if (node.op() == "MatMulInteger")
    return IntegerProduct(node, {}).run();
  if (node.has(2) && elementCount(node.shape(2)) != 1)
    return invalidInput("its input's zero point is ", node.type(2), ", not a scalar");
  return IntegerProduct(node, QC_TRY(convolutionAttributes(node))).run();
}

Result<NodeSpec> dynamicQuantizeLinear(NodeImport &node) {
  Spelling s(node);
  ValueId x = node.input(0);
  ValueId zero = s.scalar(0);
  Attributes whole = {{"axes", axisRange(0, node.type(0).rank())}, {"keepdims", int64_t{0}}};
  ValueId lowest = s("Min", {s("ReduceMin", {x}, whole), zero});
  ValueId width = s("Sub", {s("Max", {s("ReduceMax", {x}, whole), zero}), lowest});
  ValueId scale =
      s("Where", {s("Equal", {width, zero}), s.scalar(1), s("Div", {width, s.scalar(255)})});
  ValueId offset = s("Round", {s("Div", {s("Neg", {lowest}), scale})});
  ValueId codes = s("Add", {s("Round", {s("Div", {x, scale})}), offset});
  return s.finish({s.cast(codes, UInt8), scale, s.cast(offset, UInt8)}); // Casts saturate.
}

} // namespace

ImportRules integerRules() {
  return {
      {"ConvInteger", 2, integerProduct},
      {"DynamicQuantizeLinear", 1, dynamicQuantizeLinear},
      {"MatMulInteger", 2, integerProduct},
  };
}

} // namespace qc::onnx
