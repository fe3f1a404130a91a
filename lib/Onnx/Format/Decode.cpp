// From the bytes of an ONNX file to a Model.
#include "Format/ExternalData.h"
#include "Format/Model.h"
#include "qc/Onnx/TensorFile.h"
#include "qc/Support/Limits.h"

#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <bit>
#include <cstring>

namespace qc::onnx {
namespace {

namespace proto = ::onnx;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

template <typename Entries>
std::map<std::string, std::string> decodeEntries(const Entries &entries) {
  std::map<std::string, std::string> map;
  for (const proto::StringStringEntryProto &entry : entries)
    map[entry.key()] = entry.value();
  return map;
}

/// A message's bytes, with those of one field set apart. Parsing would copy them.
struct SplitMessage {
  std::string rest;
  std::vector<std::string_view> field; ///< One for each time that it occurs.
};

Error malformed() { return invalidInput("the file is truncated, or is not an ONNX model"); }

Result<SplitMessage> split(std::string_view bytes, int fieldNumber) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t *>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  SplitMessage message;
  for (int start = 0; start < std::ssize(bytes); start = input.CurrentPosition()) {
    uint32_t tag = input.ReadTag();
    bool isWanted = tag == Wire::MakeTag(fieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
    int size = 0;
    if (isWanted ? !input.ReadVarintSizeAsInt(&size) || !input.Skip(size)
                 : !Wire::SkipField(&input, tag))
      return malformed();
    if (isWanted)
      message.field.push_back(bytes.substr(input.CurrentPosition() - size, size));
    else
      message.rest += bytes.substr(start, input.CurrentPosition() - start);
  }
  return message;
}

/// Merges `bytes` into `message`, but for one field, whose bytes are returned.
Result<std::vector<std::string_view>> parseWithout(std::string_view bytes, int fieldNumber,
                                                   google::protobuf::MessageLite &message) {
  SplitMessage parts = QC_TRY(split(bytes, fieldNumber));
  // Protobuf does not say why it failed.
  if (!message.MergeFromString(parts.rest))
    return invalidInput(
        "the file is damaged, is not an ONNX model, or nests graphs past the limit of ",
        limits::maxNesting);
  return std::move(parts.field);
}

/// Even elements are in the low halves.
Tensor unpackNibbles(const Type &type, std::string_view bytes) {
  Tensor tensor(type);
  std::span<std::byte> codes = tensor.mutableBytes();
  int signBit = isSigned(type.kind()) ? 8 : 0;
  for (size_t i = 0; i < codes.size(); ++i) {
    int nibble = (static_cast<uint8_t>(bytes[i / 2]) >> (i % 2 * 4)) & 15;
    codes[i] = static_cast<std::byte>((nibble ^ signBit) - signBit);
  }
  return tensor;
}

Result<Tensor> tensorOfBytes(const Type &type, const FileContents &data) {
  if (std::ssize(data.bytes) != storedSize(type))
    return invalidInput("it has ", data.bytes.size(), " bytes of data, but ", type, " needs ",
                        storedSize(type));
  if (isFourBit(type))
    return unpackNibbles(type, data.bytes);
  if (data.owner && !data.bytes.empty() && type.kind() != ElemKind::Bool)
    return Tensor::borrow(type, reinterpret_cast<const std::byte *>(data.bytes.data()), data.owner);
  Tensor tensor(type);
  std::ranges::copy(data.bytes, reinterpret_cast<char *>(tensor.mutableBytes().data()));
  if (type.kind() == ElemKind::Bool)
    for (std::byte &flag : tensor.mutableBytes())
      flag = static_cast<std::byte>(flag != std::byte{0});
  return tensor;
}

template <typename Field>
Result<Tensor> tensorOfField(const Type &type, const Field &field) {
  if (field.size() != type.elementCount())
    return invalidInput("it has ", field.size(), " values, but ", type, " needs ",
                        type.elementCount());
  Tensor tensor(type);
  visitKind(type.kind(), [&](auto zero) {
    std::copy(field.begin(), field.end(), tensor.mutableValues<decltype(zero)>().data());
  });
  return tensor;
}

/// `rawData` stands in for the message's own.
Result<Tensor> decodeTensor(const proto::TensorProto &stored, ExternalData &external,
                            const std::optional<FileContents> &rawData = {}) {
  Type type =
      QC_TRY(typeOfDataType(stored.data_type(), Shape(stored.dims().begin(), stored.dims().end())));
  QC_TRY(type.verify());
  if (stored.has_segment())
    return unsupported("tensors in segments are not supported");
  if (stored.data_location() == proto::TensorProto::EXTERNAL)
    return tensorOfBytes(
        type, QC_TRY(external.find(decodeEntries(stored.external_data()), storedSize(type))));
  if (rawData || stored.has_raw_data())
    return tensorOfBytes(type, rawData.value_or(FileContents{stored.raw_data()}));
  if (isFourBit(type))
    return tensorOfBytes(type,
                         {std::string(stored.int32_data().begin(), stored.int32_data().end())});
  switch (type.kind()) {
  case ElemKind::Float16: // Stored as bit patterns.
    return QC_TRY(tensorOfField(Type(ElemKind::UInt16, type.shape()), stored.int32_data()))
        .withType(type);
  case ElemKind::Float32:
    return tensorOfField(type, stored.float_data());
  case ElemKind::Float64:
    return tensorOfField(type, stored.double_data());
  case ElemKind::Int64:
    return tensorOfField(type, stored.int64_data());
  case ElemKind::UInt32:
  case ElemKind::UInt64:
    return tensorOfField(type, stored.uint64_data());
  default:
    return tensorOfField(type, stored.int32_data());
  }
}

Body decodeBody(const proto::GraphProto &graph, ExternalData &external);

AttributeValue decodeAttribute(const proto::AttributeProto &attribute, ExternalData &external) {
  if (!attribute.ref_attr_name().empty())
    return AttributeReference{attribute.ref_attr_name()};
  switch (attribute.type()) {
  case proto::AttributeProto::INT:
    return attribute.i();
  case proto::AttributeProto::FLOAT:
    return attribute.f();
  case proto::AttributeProto::STRING:
    return attribute.s();
  case proto::AttributeProto::INTS:
    return Ints(attribute.ints().begin(), attribute.ints().end());
  case proto::AttributeProto::FLOATS:
    return Floats(attribute.floats().begin(), attribute.floats().end());
  case proto::AttributeProto::STRINGS:
    return Texts(attribute.strings().begin(), attribute.strings().end());
  case proto::AttributeProto::GRAPH:
    return std::make_shared<const Body>(decodeBody(attribute.g(), external));
  case proto::AttributeProto::TENSOR: {
    Result<Tensor> tensor = decodeTensor(attribute.t(), external);
    return tensor ? AttributeValue(*tensor) : tensor.error();
  }
  default:
    return unsupported("values of type ",
                       proto::AttributeProto::AttributeType_Name(attribute.type()),
                       " are not supported");
  }
}

bool isStandardDomain(const std::string &domain) { return domain.empty() || domain == "ai.onnx"; }

std::string domainOf(const std::string &written) {
  return isStandardDomain(written) ? "" : written;
}

/// Fields that are newer than the schema of the ONNX library, by their numbers.
enum class NewField { NodeOverload = 8, FunctionDefaults = 11, FunctionOverload = 13 };

Texts newField(const google::protobuf::UnknownFieldSet &unknown, NewField number) {
  Texts values;
  for (int i = 0; i < unknown.field_count(); ++i)
    if (unknown.field(i).number() == static_cast<int>(number) &&
        unknown.field(i).type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      values.emplace_back(unknown.field(i).length_delimited());
  return values;
}

/// Functions of one name differ by their overload.
std::string opOf(const std::string &name, const Texts &overload) {
  return overload.empty() || overload.back().empty() ? name : concat(name, ":", overload.back());
}

Operation decodeNode(const proto::NodeProto &node, ExternalData &external) {
  Operation operation{
      .op = opOf(node.op_type(), newField(node.unknown_fields(), NewField::NodeOverload)),
      .inputs = {node.input().begin(), node.input().end()},
      .outputs = {node.output().begin(), node.output().end()},
      .name = node.name(),
      .domain = domainOf(node.domain())};
  for (const proto::AttributeProto &attribute : node.attribute())
    operation.attributes[attribute.name()] = decodeAttribute(attribute, external);
  return operation;
}

Result<Type> decodeType(const proto::ValueInfoProto &info) {
  if (!info.type().has_tensor_type())
    return unsupported("only dense tensors are supported");
  const proto::TypeProto::Tensor &tensor = info.type().tensor_type();
  Shape shape;
  for (const proto::TensorShapeProto::Dimension &dim : tensor.shape().dim()) {
    // Exporters also write -1 and "?" for a size that they do not know.
    if (dim.has_dim_value() && dim.dim_value() >= 0)
      shape.emplace_back(dim.dim_value());
    else if (dim.dim_param().empty() || dim.dim_param() == "?")
      shape.push_back(unnamedDim(info.name(), shape.size()));
    else
      shape.push_back(Dim::symbol(dim.dim_param()));
  }
  return typeOfDataType(tensor.elem_type(), std::move(shape));
}

Port decodePort(const proto::ValueInfoProto &info) {
  const proto::TypeProto &type = info.type();
  if (type.value_case() == proto::TypeProto::VALUE_NOT_SET ||
      (type.has_tensor_type() && type.tensor_type().elem_type() == 0))
    return {info.name(), Type(), false};
  return {info.name(), decodeType(info), info.type().tensor_type().has_shape()};
}

Body decodeBody(const proto::GraphProto &graph, ExternalData &external) {
  Body body{graph.name()};
  for (const proto::ValueInfoProto &input : graph.input())
    body.inputs.push_back(decodePort(input));
  for (const proto::ValueInfoProto &output : graph.output())
    body.outputs.push_back(decodePort(output));
  for (const proto::TensorProto &tensor : graph.initializer())
    body.initializers.push_back({tensor.name(), decodeTensor(tensor, external)});
  for (const proto::SparseTensorProto &sparse : graph.sparse_initializer())
    body.initializers.push_back(
        {sparse.values().name(), unsupported("sparse tensors are not supported")});
  for (const proto::NodeProto &node : graph.node())
    body.operations.push_back(decodeNode(node, external));
  return body;
}

/// The main graph's weights are never parsed, so that they can stay in the file.
Result<Body> decodeMainBody(const std::vector<std::string_view> &pieces, const FileContents &file,
                            ExternalData &external) {
  proto::GraphProto graph;
  std::vector<Initializer> initializers;
  for (std::string_view piece : pieces)
    for (std::string_view bytes :
         QC_TRY(parseWithout(piece, proto::GraphProto::kInitializerFieldNumber, graph))) {
      proto::TensorProto tensor;
      std::optional<FileContents> rawData;
      for (std::string_view data :
           QC_TRY(parseWithout(bytes, proto::TensorProto::kRawDataFieldNumber, tensor)))
        rawData = {data, file.owner};
      initializers.push_back({tensor.name(), decodeTensor(tensor, external, rawData)});
    }
  Body body = decodeBody(graph, external);
  body.initializers.insert(body.initializers.begin(), initializers.begin(), initializers.end());
  return body;
}

Function decodeFunction(const proto::FunctionProto &stored, ExternalData &external) {
  Function function{{stored.input().begin(), stored.input().end()},
                    {stored.output().begin(), stored.output().end()}};
  for (const std::string &bytes : newField(stored.unknown_fields(), NewField::FunctionDefaults))
    if (proto::AttributeProto attribute; attribute.ParseFromString(bytes))
      function.defaults[attribute.name()] = decodeAttribute(attribute, external);
  for (const proto::NodeProto &node : stored.node())
    function.operations.push_back(decodeNode(node, external));
  return function;
}

/// A file that is cut between two fields still parses. The opsets come after the graph.
Result<int64_t> decodeOpset(const proto::ModelProto &file) {
  for (const proto::OperatorSetIdProto &opset : file.opset_import())
    if (isStandardDomain(opset.domain()))
      return opset.version();
  for (const proto::FunctionProto &function : file.functions())
    for (const proto::OperatorSetIdProto &opset : function.opset_import())
      if (isStandardDomain(opset.domain()))
        return opset.version();
  return invalidInput("the file is truncated, or is not a standard ONNX model: it names no opset "
                      "of ONNX's own domain");
}

} // namespace

Result<Model> decodeModel(const FileContents &file,
                          const std::optional<std::filesystem::path> &path) {
  if (file.bytes.empty())
    return invalidInput("the file is empty");
  if (file.bytes.size() > std::numeric_limits<int>::max())
    return invalidInput("an ONNX file cannot be larger than 2 GB");
  proto::ModelProto stored;
  std::vector<std::string_view> graph =
      QC_TRY(parseWithout(file.bytes, proto::ModelProto::kGraphFieldNumber, stored));
  if (graph.empty())
    return invalidInput(malformed().message, ": it has no graph");

  ExternalData external(path);
  Body body = QC_TRY(decodeMainBody(graph, file, external));
  int64_t opset = QC_TRY(decodeOpset(stored));
  Model model{std::move(body), opset, decodeEntries(stored.metadata_props())};
  for (const proto::FunctionProto &function : stored.functions())
    model.functions[{
        domainOf(function.domain()),
        opOf(function.name(), newField(function.unknown_fields(), NewField::FunctionOverload))}] =
        decodeFunction(function, external);
  model.externalFiles = external.paths();
  return model;
}

} // namespace qc::onnx

qc::Result<qc::OnnxTensor> qc::parseOnnxTensor(std::string_view bytes) {
  ::onnx::TensorProto stored;
  if (bytes.size() > std::numeric_limits<int>::max() ||
      !stored.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return invalidInput("it is not an ONNX tensor");
  onnx::ExternalData none(std::nullopt);
  return OnnxTensor{stored.name(), QC_TRY(onnx::decodeTensor(stored, none))};
}
