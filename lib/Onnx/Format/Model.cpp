#include "Format/Model.h"

#include "qc/Support/Arithmetic.h"

#include <array>

namespace qc::onnx {
namespace {

/// In the order of their numbers. Those that qc has are spelled as nameOf() spells them.
constexpr auto dataTypes = std::to_array<std::string_view>(
    {"undefined",      "float32",  "uint8",        "int8",           "uint16",
     "int16",          "int32",    "int64",        "string",         "bool",
     "float16",        "float64",  "uint32",       "uint64",         "complex64",
     "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
     "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
     "uint2",          "int2"});

constexpr int32_t uint4DataType = 21;
constexpr int32_t int4DataType = 22;

constexpr char unnamedMark = '?';
constexpr std::string_view dimNamePrefix = "qc.dim_param.";

} // namespace

Result<ElemKind> kindOfDataType(int64_t dataType) {
  if (dataType < 0 || dataType >= std::ssize(dataTypes))
    return unsupported("element type number ", dataType, " is not supported");
  for (int kind = 0; kind <= static_cast<int>(ElemKind::Float64); ++kind)
    if (nameOf(static_cast<ElemKind>(kind)) == dataTypes[dataType])
      return static_cast<ElemKind>(kind);
  return unsupported("element type ", dataTypes[dataType], " is not supported");
}

int32_t dataTypeOf(ElemKind kind) {
  return std::ranges::find(dataTypes, nameOf(kind)) - dataTypes.begin();
}

Result<Type> typeOfDataType(int64_t dataType, Shape shape) {
  if (dataType == int4DataType || dataType == uint4DataType)
    return fourBitType(dataType == int4DataType ? ElemKind::Int8 : ElemKind::UInt8,
                       std::move(shape));
  return Type(QC_TRY(kindOfDataType(dataType)), std::move(shape));
}

int32_t dataTypeOf(const Type &type) {
  if (!isFourBit(type))
    return dataTypeOf(type.kind());
  return isSigned(type.kind()) ? int4DataType : uint4DataType;
}

Type fourBitType(ElemKind storage, Shape shape) {
  return {{.storage = storage, .scales = {1}, .offsets = {0}, .isFourBit = true}, std::move(shape)};
}

bool isFourBit(const Type &type) { return type.isQuantized() && type.quantization().isFourBit; }

int64_t storedSize(const Type &type) {
  return isFourBit(type) ? ceilDiv(type.elementCount(), 2) : type.byteSize();
}

std::string dimNameKey(const std::string &output, int axis) {
  return concat(dimNamePrefix, output, ".", axis);
}

bool isDimNameKey(const std::string &key) { return key.starts_with(dimNamePrefix); }

Dim unnamedDim(const std::string &input, int axis) {
  return Dim::symbol(concat(unnamedMark, input, ".", axis));
}

bool isUnnamedDim(const std::string &symbol) { return symbol.starts_with(unnamedMark); }

std::string describe(const Operation &operation) {
  bool usesOutput = operation.name.empty() && !operation.outputs.empty();
  std::string op = quote(operation.op);
  return concat(op.substr(1, op.size() - 2), " ",
                quote(usesOutput ? operation.outputs.front() : operation.name));
}

std::optional<int> opsetOfSameOp(std::string_view op) {
  static const std::map<int, std::set<std::string_view>> opsByOpset = {
      {13, {"Abs",         "Add",
            "And",         "Ceil",
            "Celu",        "Cos",
            "Div",         "Elu",
            "Equal",       "Erf",
            "Exp",         "Floor",
            "Greater",     "GreaterOrEqual",
            "HardSigmoid", "Identity",
            "LRN",         "LeakyRelu",
            "Less",        "LessOrEqual",
            "Log",         "MatMul",
            "Max",         "Min",
            "Mul",         "Neg",
            "Not",         "Or",
            "PRelu",       "Pow",
            "Reciprocal",  "Relu",
            "Round",       "Selu",
            "Sigmoid",     "Sign",
            "Sin",         "Softplus",
            "Softsign",    "Sqrt",
            "Sub",         "Tanh",
            "Where",       "Xor"}},
      {14, {"HardSwish"}},
      {18, {"Mish"}},
      {20, {"Gelu"}},
      {24, {"Swish"}},
  };
  for (const auto &[opset, ops] : opsByOpset)
    if (ops.contains(op))
      return opset;
  return std::nullopt;
}

Dim remainingDim(Shape from, const Shape &others) {
  // Equal factors are cancelled first, since floorDiv() cannot divide by a sum.
  Dim divisor = 1;
  for (const Dim &dim : others) {
    auto same = std::ranges::find(from, dim);
    if (same != from.end())
      from.erase(same);
    else
      divisor = divisor * dim;
  }
  return floorDiv(elementCount(from), divisor);
}

std::string Names::fresh(const std::string &wanted) {
  std::string name = wanted;
  while (name.empty() || !reserve(name))
    name = wanted + "_" + std::to_string(++lastSuffix_[wanted]);
  return name;
}

} // namespace qc::onnx
