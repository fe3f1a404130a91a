// From a Model to the bytes of an ONNX file.
#include "Format/Model.h"
#include "qc/Support/Arithmetic.h"

#include <onnx/onnx_pb.h>

namespace qc::onnx {
namespace {

namespace proto = ::onnx;

/// The version of the format that came out with the opset. Runtimes refuse newer ones than theirs.
int irVersionOf(int64_t opset) {
  return opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : opset < 23 ? 10 : 11;
}

/// Smaller tensors stay in the model's file, where shape inference can read them.
constexpr int64_t smallestExternalTensor = 1024;
constexpr int64_t externalAlignment = 64;

void appendData(const Tensor &tensor, std::string &data) {
  std::string_view bytes(reinterpret_cast<const char *>(tensor.bytes().data()),
                         tensor.bytes().size());
  if (!isFourBit(tensor.type())) {
    data += bytes;
    return;
  }
  for (size_t i = 0; i < bytes.size(); i += 2)
    data +=
        static_cast<char>((bytes[i] & 15) | (i + 1 < bytes.size() ? (bytes[i + 1] & 15) << 4 : 0));
}

void encodeTensorType(const Tensor &tensor, proto::TensorProto &stored) {
  stored.set_data_type(dataTypeOf(tensor.type()));
  for (int64_t extent : tensor.extents())
    stored.add_dims(extent);
}

void setEntry(proto::StringStringEntryProto &entry, const std::string &key,
              const std::string &value) {
  entry.set_key(key);
  entry.set_value(value);
}

void storeExternally(const Tensor &tensor, proto::TensorProto &stored, const std::string &dataName,
                     std::string &data) {
  data.resize(roundUp(std::ssize(data), externalAlignment));
  stored.set_data_location(proto::TensorProto::EXTERNAL);
  setEntry(*stored.add_external_data(), "location", dataName);
  setEntry(*stored.add_external_data(), "offset", concat(data.size()));
  setEntry(*stored.add_external_data(), "length", concat(storedSize(tensor.type())));
  appendData(tensor, data);
}

void encodeBody(const Body &body, proto::GraphProto &graph);

void encodeAttribute(const AttributeValue &value, proto::AttributeProto &attribute) {
  if (const auto *integer = std::get_if<int64_t>(&value)) {
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto *real = std::get_if<float>(&value)) {
    attribute.set_type(proto::AttributeProto::FLOAT);
    attribute.set_f(*real);
  } else if (const auto *text = std::get_if<std::string>(&value)) {
    attribute.set_type(proto::AttributeProto::STRING);
    attribute.set_s(*text);
  } else if (const auto *integers = std::get_if<Ints>(&value)) {
    attribute.set_type(proto::AttributeProto::INTS);
    attribute.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto *reals = std::get_if<Floats>(&value)) {
    attribute.set_type(proto::AttributeProto::FLOATS);
    attribute.mutable_floats()->Add(reals->begin(), reals->end());
  } else if (const auto *body = std::get_if<Subgraph>(&value)) {
    attribute.set_type(proto::AttributeProto::GRAPH);
    encodeBody(**body, *attribute.mutable_g());
  } else {
    attribute.set_type(proto::AttributeProto::TENSOR);
    encodeTensorType(std::get<Tensor>(value), *attribute.mutable_t());
    appendData(std::get<Tensor>(value), *attribute.mutable_t()->mutable_raw_data());
  }
}

void encodeNode(const Operation &operation, proto::NodeProto &node) {
  node.set_op_type(operation.op);
  if (!operation.name.empty())
    node.set_name(operation.name);
  for (const std::string &input : operation.inputs)
    node.add_input(input);
  for (const std::string &output : operation.outputs)
    node.add_output(output);
  for (const auto &[name, value] : operation.attributes) {
    proto::AttributeProto &attribute = *node.add_attribute();
    attribute.set_name(name);
    encodeAttribute(value, attribute);
  }
}

void encodePort(const Port &port, proto::ValueInfoProto &info) {
  info.set_name(port.name);
  proto::TypeProto::Tensor &tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(dataTypeOf(port.type->kind()));
  proto::TensorShapeProto &shape = *tensor.mutable_shape();
  for (const Dim &dim : port.type->shape()) {
    proto::TensorShapeProto::Dimension &stored = *shape.add_dim();
    Dim::Parts parts = dim.parts();
    if (dim.isConstant())
      stored.set_dim_value(dim.value());
    else if (parts.form == Dim::Form::Symbol && !isUnnamedDim(parts.name))
      stored.set_dim_param(parts.name);
  }
}

/// The initializers are left without their data.
void encodeBody(const Body &body, proto::GraphProto &graph) {
  graph.set_name(body.name.empty() ? "model" : body.name); // ONNX requires a name.
  for (const Port &input : body.inputs)
    encodePort(input, *graph.add_input());
  for (const Port &output : body.outputs)
    encodePort(output, *graph.add_output());
  for (const Initializer &initializer : body.initializers) {
    proto::TensorProto &stored = *graph.add_initializer();
    stored.set_name(initializer.name);
    encodeTensorType(*initializer.tensor, stored);
  }
  for (const Operation &operation : body.operations)
    encodeNode(operation, *graph.add_node());
}

} // namespace

Result<EncodedModel> encodeModel(const Model &model, int64_t largestFile,
                                 const std::string &dataName) {
  proto::ModelProto file;
  file.set_ir_version(irVersionOf(model.opset));
  file.set_producer_name("qc");
  proto::OperatorSetIdProto &opset = *file.add_opset_import();
  opset.set_domain("");
  opset.set_version(model.opset);
  for (const auto &[key, value] : model.metadata)
    setEntry(*file.add_metadata_props(), key, value);
  encodeBody(model, *file.mutable_graph());

  // The margin for alignment also covers a tensor's tags and lengths.
  int64_t dataSize = 0;
  for (const Initializer &initializer : model.initializers)
    dataSize += storedSize(initializer.tensor->type()) + externalAlignment;
  bool isTooLarge = dataSize + static_cast<int64_t>(file.ByteSizeLong()) > largestFile;
  Error refusal = unsupported("the model is larger than the 2 GB that one ONNX file can hold");
  if (isTooLarge && dataName.empty())
    return refusal;

  EncodedModel encoded;
  encoded.data.reserve(isTooLarge ? dataSize : 0);
  for (int i = 0; i < std::ssize(model.initializers); ++i) {
    const Tensor &tensor = *model.initializers[i].tensor;
    proto::TensorProto &stored = *file.mutable_graph()->mutable_initializer(i);
    if (isTooLarge && storedSize(tensor.type()) >= smallestExternalTensor)
      storeExternally(tensor, stored, dataName, encoded.data);
    else
      appendData(tensor, *stored.mutable_raw_data());
  }
  if (file.ByteSizeLong() > std::numeric_limits<int>::max())
    return refusal;
  encoded.model = file.SerializeAsString();
  return encoded;
}

} // namespace qc::onnx
