// From the bytes of an ONNX file to a Model.
#include "Format/ExternalData.h"
#include "Format/Model.h"
#include "qc/Onnx/TensorFile.h"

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

Result<Tensor> tensorOfBytes(const Type &type, std::string_view bytes) {
  if (std::ssize(bytes) != type.byteSize())
    return invalidInput("it has ", bytes.size(), " bytes of data, but ", type, " needs ",
                        type.byteSize());
  Tensor tensor(type);
  std::ranges::copy(bytes, reinterpret_cast<char *>(tensor.mutableBytes().data()));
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

Result<Tensor> decodeTensor(const proto::TensorProto &stored, ExternalData &external) {
  Type type(QC_TRY(kindOfDataType(stored.data_type())),
            Shape(stored.dims().begin(), stored.dims().end()));
  QC_TRY(type.verify());
  if (stored.has_segment())
    return unsupported("tensors in segments are not supported");
  if (stored.data_location() == proto::TensorProto::EXTERNAL)
    return tensorOfBytes(
        type, QC_TRY(external.find(decodeEntries(stored.external_data()), type.byteSize())));
  if (stored.has_raw_data())
    return tensorOfBytes(type, stored.raw_data());
  switch (type.kind()) {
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

AttributeValue decodeAttribute(const proto::AttributeProto &attribute, ExternalData &external) {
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

Operation decodeNode(const proto::NodeProto &node, ExternalData &external) {
  Operation operation{.op = node.op_type(),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()},
                      .name = node.name(),
                      .domain = isStandardDomain(node.domain()) ? "" : node.domain()};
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
  return Type(QC_TRY(kindOfDataType(tensor.elem_type())), std::move(shape));
}

Port decodePort(const proto::ValueInfoProto &info) {
  return {info.name(), decodeType(info), info.type().tensor_type().has_shape()};
}

/// A file that is cut between two fields still parses. The opsets come after the graph.
Result<int64_t> decodeOpset(const proto::ModelProto &file) {
  if (!file.has_graph())
    return invalidInput("the file is truncated, or is not an ONNX model: it has no graph");
  for (const proto::OperatorSetIdProto &opset : file.opset_import())
    if (isStandardDomain(opset.domain()))
      return opset.version();
  return invalidInput("the file is truncated, or is not a standard ONNX model: it names no opset "
                      "of ONNX's own domain");
}

} // namespace

Result<Model> decodeModel(std::string_view bytes,
                          const std::optional<std::filesystem::path> &path) {
  if (bytes.empty())
    return invalidInput("the file is empty");
  proto::ModelProto file;
  if (bytes.size() > std::numeric_limits<int>::max())
    return invalidInput("an ONNX file cannot be larger than 2 GB");
  if (!file.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return invalidInput("the file is truncated, or is not an ONNX model");

  Model model{QC_TRY(decodeOpset(file)), file.graph().name(), decodeEntries(file.metadata_props())};
  proto::GraphProto &graph = *file.mutable_graph();
  ExternalData external(path);
  for (const proto::ValueInfoProto &input : graph.input())
    model.inputs.push_back(decodePort(input));
  for (const proto::ValueInfoProto &output : graph.output())
    model.outputs.push_back(decodePort(output));
  // Each message is freed once it is read, so that the weights are never held twice.
  for (proto::TensorProto &tensor : *graph.mutable_initializer()) {
    model.initializers.push_back({tensor.name(), decodeTensor(tensor, external)});
    proto::TensorProto().Swap(&tensor);
  }
  for (const proto::SparseTensorProto &sparse : graph.sparse_initializer())
    model.initializers.push_back(
        {sparse.values().name(), unsupported("sparse tensors are not supported")});
  for (proto::NodeProto &node : *graph.mutable_node()) {
    model.operations.push_back(decodeNode(node, external));
    proto::NodeProto().Swap(&node);
  }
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
