#include "Import/QuantizationOps.h"

#include "Import/Spelling.h"

#include <cmath>

namespace qc::onnx {
namespace {

using enum ElemKind;

/// The grid of a QuantizeLinear or DequantizeLinear node, if a quantized type can stand for it.
Result<std::optional<Quantization>> findGrid(NodeImport &node, const Type &codes,
                                             bool areCodesConstant) {
  std::optional<Tensor> scale = node.known(1);
  std::optional<Tensor> zeroPoint = node.has(2) ? node.known(2) : std::nullopt;
  if (!scale || (node.has(2) && !zeroPoint))
    return std::optional<Quantization>();
  Result<Quantization> grid = readQuantization(node, codes, areCodesConstant, *scale, zeroPoint);
  if (!grid && grid.error().kind == ErrorKind::Unsupported)
    return std::optional<Quantization>();
  return std::optional(QC_TRY(grid));
}

/// The scales or the zero points as float32 values that broadcast against the first input.
Result<ValueId> spreadParameter(NodeImport &node, Spelling &s, size_t position) {
  const Shape &shape = node.shape(0);
  int64_t block = node.integer("block_size", 0);
  Result<int64_t> axis = resolveAxis(node.integer("axis", 1), std::ssize(shape));
  if (!node.has(position))
    return s.scalar(0);
  ValueId values = s.cast(QC_TRY(plainCodes(node, node.input(position))), Float32);
  Shape own = node.shape(position);
  if (elementCount(own) == 1)
    return s.reshape(values, {});
  if (block > 0) {
    ValueId blocks = s("Div", {s.positions(shape[QC_TRY(axis)]), s.size(block)});
    return s("Gather", {values, blocks}, {{"axis", *axis}});
  }
  if (own.size() == 1)
    own.resize(shape.size() - QC_TRY(axis), 1);
  return s.reshape(values, own);
}

/// The inside of a float16 model is float32.
Status requireFloat(NodeImport &node, const std::string &attribute) {
  int64_t dataType = node.integer(attribute, 0);
  if (dataType != 0 && dataType != dataTypeOf(Float32) && dataType != dataTypeOf(Float16))
    return unsupported(attribute, " other than float32 or float16 is not supported");
  return {};
}

Result<Type> typeOfCodes(NodeImport &node) {
  int64_t ofZeroPoint = node.has(2) ? dataTypeOf(node.type(2)) : dataTypeOf(UInt8);
  int64_t named = node.integer("output_dtype", 0);
  Type type = QC_TRY(typeOfDataType(named != 0 ? named : ofZeroPoint, node.shape(0)));
  if (!isInteger(type.kind()) || sizeOf(type.kind()) > 4)
    return invalidInput("it cannot give ", type.kind());
  return type;
}

Result<NodeSpec> quantizeLinear(NodeImport &node) {
  node.ignore({"saturate"}); // It concerns float8 only.
  QC_TRY(requireFloat(node, "precision"));
  Type codes = QC_TRY(typeOfCodes(node));
  Spelling s(node);
  ValueId x = s.cast(QC_TRY(plainCodes(node, node.input(0))), Float32);
  std::optional<Quantization> grid =
      QC_TRY(findGrid(node, codes, node.graph().constant(node.input(0)) != nullptr));
  if (grid && !grid->isFourBit && !grid->isBlocked && sizeOf(codes.kind()) <= 2)
    return NodeSpec{.op = "Quantize", .operands = {x}, .quantization = grid};

  ValueId steps = s("Round", {s("Div", {x, QC_TRY(spreadParameter(node, s, 1))})});
  ValueId real = s("Add", {steps, QC_TRY(spreadParameter(node, s, 2))});
  if (isFourBit(codes))
    real = s("Clip", {real},
             {{"min", static_cast<float>(codes.quantization().lowestCode())},
              {"max", static_cast<float>(codes.quantization().highestCode())}});
  return s.finish({s.cast(real, codes.kind())}); // The cast saturates.
}

Result<NodeSpec> dequantizeLinear(NodeImport &node) {
  QC_TRY(requireFloat(node, "output_dtype"));
  ValueId codes = node.input(0);
  if (!isInteger(node.type(0).kind()))
    return invalidInput("codes cannot be ", node.type(0).kind());
  bool isFixed = node.state().isFixed(codes) && node.type(0).isStatic();
  std::optional<Quantization> grid = QC_TRY(findGrid(node, node.type(0), isFixed));
  if (grid && Type(*grid, node.shape(0)) == node.type(0))
    return NodeSpec{"Dequantize", {codes}};
  if (std::optional<Tensor> stored = grid && isFixed ? node.known(0) : std::nullopt)
    return NodeSpec{"Dequantize", {node.addConstant(stored->withType(Type(*grid, node.shape(0))))}};

  // Integers that were computed as such, or quantized with other parameters than these.
  Spelling s(node);
  ValueId plain = s.cast(QC_TRY(plainCodes(node, codes)), Float32);
  ValueId steps = s("Sub", {plain, QC_TRY(spreadParameter(node, s, 2))});
  ValueId real = s("Mul", {steps, QC_TRY(spreadParameter(node, s, 1))});
  if (!grid || grid->axis || sizeOf(grid->storage) > 2 || grid->scales[0] < 1e-30F ||
      grid->scales[0] > 1e30F)
    return s.finish({real});
  // Quantizing gives the same codes back, now with their meaning, which integer kernels need.
  return s.finish(
      {s("Dequantize", {s.add({.op = "Quantize", .operands = {real}, .quantization = grid})})});
}

} // namespace

Result<Quantization> readQuantization(AttributeReader &attributes, const Type &codes,
                                      bool areCodesConstant, const Tensor &scale,
                                      const std::optional<Tensor> &zeroPoint) {
  if (scale.kind() != Float32 && scale.kind() != Float16)
    return unsupported("scales of type ", scale.kind(), " are not supported");
  if (zeroPoint && zeroPoint->kind() != codes.kind())
    return invalidInput("its zero point is ", zeroPoint->kind(), ", but its codes are ",
                        codes.kind());
  if (!isInteger(codes.kind()))
    return invalidInput("codes cannot be ", codes.kind());
  Quantization grid{codes.kind(), scale.toVector<float>(),
                    zeroPoint ? zeroPoint->toVector<int32_t>()
                              : std::vector<int32_t>(scale.size())};
  int64_t block = attributes.integer("block_size", 0);
  std::optional<int64_t> named = attributes.find<int64_t>("axis");
  grid.isFourBit = isFourBit(codes);
  grid.isBlocked = block != 0 && scale.type().rank() == codes.rank();
  if ((grid.isBlocked || grid.isFourBit) && !areCodesConstant)
    return unsupported("only constants can be quantized in blocks or in 4 bits");
  if (!grid.isBlocked && scale.type().rank() > 1 && scale.size() > 1)
    return unsupported("its scales vary along several axes");
  if (!std::ranges::all_of(grid.scales,
                           [](float each) { return !std::isfinite(each) || each > 0; }))
    return unsupported("a scale is not positive");

  Result<int64_t> axis = resolveAxis(named.value_or(1), codes.rank());
  // A list of one scale is per tensor, except on weights that have a single channel.
  bool isOneChannel =
      areCodesConstant && named && axis && scale.type().rank() == 1 && codes.dim(*axis) == 1;
  if (scale.size() != 1 || isOneChannel || grid.isBlocked)
    grid.axis = QC_TRY(axis);
  if (grid.axis && !codes.dim(*grid.axis).isConstant())
    return unsupported("its scales vary along a free dimension");
  grid.blockSize = grid.isBlocked ? block : 1;
  QC_TRY(Type(grid, codes.shape()).verify());
  if (grid.isBlocked && grid.pairShape(codes.shape()) != scale.type().shape())
    return invalidInput("scales ", toString(scale.type().shape()), " do not fit blocks of ", block,
                        " in ", toString(codes.shape()));
  return grid;
}

Result<ValueId> plainCodes(NodeImport &node, ValueId quantized) {
  const Type &type = node.graph().type(quantized);
  if (!type.isQuantized())
    return quantized;
  if (const Tensor *stored = node.graph().constant(quantized))
    return node.addConstant(stored->withType(Type(type.kind(), type.shape())));
  // Codes of up to 16 bits come back exactly from their real values.
  const Quantization &grid = type.quantization();
  Extents pairs = grid.axis ? extentsOf(grid.pairShape(type.shape())) : Extents();
  Spelling s(node);
  ValueId steps =
      s("Div", {s("Dequantize", {quantized}), s.constant(Tensor::of(pairs, grid.scales))});
  Tensor offsets = Tensor::of(pairs, Floats(grid.offsets.begin(), grid.offsets.end()));
  ValueId codes = s.cast(s("Add", {s("Round", {steps}), s.constant(offsets)}), type.kind());
  QC_TRY(s.status());
  return codes;
}

Result<NodeSpec> castTo(NodeImport &node, int64_t dataType) {
  Type type = QC_TRY(typeOfDataType(dataType, {}));
  ValueId x = QC_TRY(plainCodes(node, node.input(0)));
  if (!isFourBit(type))
    return castSpec(x, type.kind());
  // A byte holds what is left of the number in its low four bits.
  Spelling s(node);
  ValueId lowest = s.size(type.quantization().lowestCode());
  ValueId wrapped = s("Mod", {s("Sub", {s.cast(x, Int64), lowest}), s.size(16)});
  return s.finish({s.cast(s("Add", {wrapped, lowest}), type.kind())});
}

ImportRules quantizationRules() {
  return {
      {"DequantizeLinear", 2, dequantizeLinear, true},
      {"QuantizeLinear", 2, quantizeLinear, true},
  };
}

} // namespace qc::onnx
