#include "Import/QuantizationOps.h"

namespace qc::onnx {
namespace {

/// The scales and the offsets as float32 constants that broadcast against the codes.
std::pair<ValueId, ValueId> addParameters(NodeImport &node, const Type &type) {
  const Quantization &quantization = type.quantization();
  Extents extents;
  if (quantization.axis) {
    extents.resize(type.rank() - *quantization.axis, 1);
    extents.front() = std::ssize(quantization.scales);
  }
  Floats offsets(quantization.offsets.begin(), quantization.offsets.end());
  return {node.addConstant(Tensor::of(extents, quantization.scales)),
          node.addConstant(Tensor::of(extents, offsets))};
}

Result<Quantization> readQuantization(NodeImport &node, const Type &codes, bool areCodesConstant) {
  Tensor scale = QC_TRY(node.constant(1));
  std::optional<Tensor> zeroPoint;
  if (node.has(2))
    zeroPoint = QC_TRY(node.constant(2));
  return readQuantization(node, codes, areCodesConstant, scale, zeroPoint);
}

Status requireFloat32(NodeImport &node, const std::string &attribute) {
  int64_t dataType = node.integer(attribute, 0);
  if (dataType != 0 && dataType != dataTypeOf(ElemKind::Float32))
    return unsupported(attribute, " other than float32 is not supported");
  return {};
}

Result<NodeSpec> quantizeLinear(NodeImport &node) {
  node.ignore({"saturate"}); // It concerns float8 only.
  QC_TRY(requireFloat32(node, "precision"));
  ElemKind storage = node.has(2) ? node.type(2).kind() : ElemKind::UInt8;
  if (int64_t dataType = node.integer("output_dtype", 0))
    storage = QC_TRY(kindOfDataType(dataType));
  if (sizeOf(storage) > 2)
    return invalidInput("it cannot give ", storage);
  bool isConstant = node.graph().constant(node.input(0)) != nullptr;
  return NodeSpec{.op = "Quantize",
                  .operands = {node.input(0)},
                  .quantization =
                      QC_TRY(readQuantization(node, Type(storage, node.shape(0)), isConstant))};
}

Result<NodeSpec> dequantizeLinear(NodeImport &node) {
  QC_TRY(requireFloat32(node, "output_dtype"));
  ValueId codes = node.input(0);
  const Node *producer = node.graph().producer(codes);
  bool isConstant =
      node.graph().constant(producer && producer->is("Quantize") ? producer->operands.front()
                                                                 : codes) != nullptr;
  Type type(QC_TRY(readQuantization(node, node.type(0), isConstant)), node.shape(0));
  if (type == node.type(0))
    return NodeSpec{"Dequantize", {codes}};
  if (Result<Tensor> stored = node.constant(0))
    return NodeSpec{"Dequantize", {node.addConstant(stored->withType(type))}};

  // Integers that were computed as such, or quantized with other parameters than these.
  auto [scale, offset] = addParameters(node, type);
  ValueId real = QC_TRY(node.add(castSpec(QC_TRY(plainCodes(node, codes)), ElemKind::Float32)));
  return NodeSpec{"Mul", {QC_TRY(node.add({"Sub", {real, offset}})), scale}};
}

} // namespace

Result<Quantization> readQuantization(AttributeReader &attributes, const Type &codes,
                                      bool areCodesConstant, const Tensor &scale,
                                      const std::optional<Tensor> &zeroPoint) {
  if (attributes.integer("block_size", 0) != 0 || scale.type().rank() > 1)
    return unsupported("quantization in blocks is not supported");
  if (scale.kind() != ElemKind::Float32)
    return unsupported("scales of type ", scale.kind(), " are not supported");
  if (zeroPoint && zeroPoint->kind() != codes.kind())
    return invalidInput("its zero point is ", zeroPoint->kind(), ", but its codes are ",
                        codes.kind());
  if (!isInteger(codes.kind()))
    return invalidInput("codes cannot be ", codes.kind());
  Quantization quantization{codes.kind(), scale.toVector<float>(),
                            zeroPoint ? zeroPoint->toVector<int32_t>()
                                      : std::vector<int32_t>(scale.size())};
  std::optional<int64_t> named = attributes.find<int64_t>("axis");
  Result<int64_t> axis = resolveAxis(named.value_or(1), codes.rank());
  // A list of one scale is per tensor, except on weights that have a single channel.
  bool isOneChannel =
      areCodesConstant && named && axis && scale.type().rank() == 1 && codes.dim(*axis) == 1;
  if (scale.size() != 1 || isOneChannel)
    quantization.axis = QC_TRY(axis);
  QC_TRY(Type(quantization, codes.shape()).verify());
  return quantization;
}

Result<ValueId> plainCodes(NodeImport &node, ValueId quantized) {
  const Type &type = node.graph().type(quantized);
  if (!type.isQuantized())
    return quantized;
  if (const Tensor *stored = node.graph().constant(quantized))
    return node.addConstant(stored->withType(Type(type.kind(), type.shape())));
  // Codes of up to 16 bits come back exactly from their real values.
  auto [scale, offset] = addParameters(node, type);
  ValueId steps = QC_TRY(node.add({"Div", {QC_TRY(node.add({"Dequantize", {quantized}})), scale}}));
  ValueId codes = QC_TRY(node.add({"Add", {QC_TRY(node.add({"Round", {steps}})), offset}}));
  return node.add(castSpec(codes, type.kind()));
}

ImportRules quantizationRules() {
  return {
      {"DequantizeLinear", 2, dequantizeLinear, true},
      {"QuantizeLinear", 2, quantizeLinear},
  };
}

} // namespace qc::onnx
