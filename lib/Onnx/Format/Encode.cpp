// From a Model to the bytes of an ONNX file.
#include "Format/Model.h"

#include <onnx/onnx_pb.h>

namespace qc::onnx {
namespace {

namespace proto = ::onnx;

/// The version of the format that came out with the opset. Runtimes refuse newer ones than theirs.
int irVersionOf(int64_t opset) { return opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : 10; }

void encodeTensor(const Tensor &tensor, proto::TensorProto &stored) {
  stored.set_data_type(dataTypeOf(tensor.kind()));
  for (int64_t extent : tensor.extents())
    stored.add_dims(extent);
  stored.set_raw_data(tensor.bytes().data(), tensor.bytes().size());
}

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
  } else {
    attribute.set_type(proto::AttributeProto::TENSOR);
    encodeTensor(std::get<Tensor>(value), *attribute.mutable_t());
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

} // namespace

Result<std::string> encodeModel(const Model &model) {
  proto::ModelProto file;
  file.set_ir_version(irVersionOf(model.opset));
  file.set_producer_name("qc");
  proto::OperatorSetIdProto &opset = *file.add_opset_import();
  opset.set_domain("");
  opset.set_version(model.opset);
  for (const auto &[key, value] : model.metadata) {
    proto::StringStringEntryProto &entry = *file.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }

  proto::GraphProto &graph = *file.mutable_graph();
  graph.set_name(model.name.empty() ? "model" : model.name); // ONNX requires a name.
  for (const Port &input : model.inputs)
    encodePort(input, *graph.add_input());
  for (const Port &output : model.outputs)
    encodePort(output, *graph.add_output());
  for (const Initializer &initializer : model.initializers) {
    proto::TensorProto &stored = *graph.add_initializer();
    stored.set_name(initializer.name);
    encodeTensor(*initializer.tensor, stored);
  }
  for (const Operation &operation : model.operations)
    encodeNode(operation, *graph.add_node());

  if (file.ByteSizeLong() > std::numeric_limits<int>::max())
    return unsupported("the model is larger than the 2 GB that one ONNX file can hold");
  return file.SerializeAsString();
}

} // namespace qc::onnx
