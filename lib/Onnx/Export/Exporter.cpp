#include "Export/Exporter.h"

#include "Export/Ops.h"
#include "Export/SpellOut.h"

namespace qc::onnx {
namespace {

/// The first with quantization per axis.
constexpr int64_t lowestExportedOpset = 13;

/// Writes one graph: the model's, or a body.
class Exporter {
public:
  Exporter(const Graph &graph, ModelWriter &writer)
      : graph_(graph), writer_(writer), tensors_(graph.values().size()) {}

  Status writeModel();

private:
  /// The ONNX tensors that belong to one value.
  struct Tensors {
    std::string stored; ///< The value itself; of a quantized one, its codes.
    std::string real, scale, zeroPoint;
    /// The int8 value whose codes these floats stand for, if they were only moved from there.
    std::optional<ValueId> movedFrom;
  };

  Tensors &tensors(ValueId id) { return tensors_[indexOf(id)]; }
  Status namePorts();
  Status writeNodes();
  Status addNode(const Node &node);
  Result<Operation> keptLoadable(const Node &node, Operation operation);
  Result<Subgraph> bodyOf(const Node &node, size_t index, const Texts &inputs,
                          std::vector<Port> ports);
  Result<Operation> branch(const Node &node, const Texts &operands);
  Result<Operation> loop(const Node &node, const Texts &operands);
  Result<std::string> realOf(ValueId id);
  Result<Operation> conversion(const std::string &op, const std::string &input, ValueId quantized);

  const Graph &graph_;
  ModelWriter &writer_;
  std::vector<Tensors> tensors_;
};

/// With the names that the file which the graph came from had for free dimensions.
Type declaredType(const Graph &graph, const Output &output) {
  Shape shape = graph.type(output.value).shape();
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (auto name = graph.metadata.find(dimNameKey(output.name, axis));
        name != graph.metadata.end() && !shape[axis].isConstant())
      shape[axis] = Dim::symbol(name->second);
  return graph.type(output.value).withShape(shape);
}

Status Exporter::writeModel() {
  QC_TRY(namePorts());
  Model &model = writer_.model();
  model.name = graph_.name;
  model.metadata = graph_.metadata;
  std::erase_if(model.metadata, [](const auto &entry) { return isDimNameKey(entry.first); });
  for (ValueId input : graph_.inputs()) {
    model.inputs.push_back({tensors(input).stored, graph_.type(input)});
    writer_.offerShape(tensors(input).stored, graph_.type(input).shape());
  }
  QC_TRY(writeNodes());
  // Only a DequantizeLinear can say what an input's codes mean, so each has one.
  for (ValueId input : graph_.inputs())
    if (tensors(input).scale.empty())
      QC_TRY(realOf(input));
  for (const Output &output : graph_.outputs()) {
    if (tensors(output.value).stored != output.name)
      writer_.add({"Identity", {tensors(output.value).stored}, {}, {output.name}});
    model.outputs.push_back({output.name, declaredType(graph_, output)});
  }
  return {};
}

Status Exporter::namePorts() {
  Names &names = writer_.names();
  for (ValueId input : graph_.inputs()) {
    tensors(input).stored = graph_.value(input).name;
    names.reserve(tensors(input).stored);
  }
  for (const Output &output : graph_.outputs()) {
    std::string &stored = tensors(output.value).stored;
    if (!names.reserve(output.name) && stored != output.name)
      return unsupported("output ", quote(output.name),
                         " has the name of an input, and in ONNX a "
                         "name stands for one tensor");
    if (stored.empty() && graph_.producer(output.value))
      stored = output.name;
  }
  return {};
}

/// Of the values that have no name yet, those whose own is free come first.
Status Exporter::writeNodes() {
  Names &names = writer_.names();
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (tensors_[index].stored.empty() && names.reserve(graph_.values()[index].name))
      tensors_[index].stored = graph_.values()[index].name;
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (tensors_[index].stored.empty())
      tensors_[index].stored = names.fresh(graph_.values()[index].name);
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (const std::optional<Tensor> &constant = graph_.values()[index].constant)
      writer_.model().initializers.push_back({tensors_[index].stored, *constant});
  for (const Node &node : graph_.nodes())
    QC_TRY(addNode(node).within(graph_.describe(node)));
  return {};
}

/// `inputs` name the body's inputs. Those that are not among `ports` are read from outside.
Result<Subgraph> Exporter::bodyOf(const Node &node, size_t index, const Texts &inputs,
                                  std::vector<Port> ports) {
  const Graph &graph = *node.bodies[index];
  Exporter inner(graph, writer_);
  for (size_t i = 0; i < inputs.size(); ++i)
    inner.tensors(graph.inputs()[i]).stored = inputs[i];
  Body body{concat(tensors(node.result()).stored, "_body", index), std::move(ports)};
  body.operations = QC_TRY(writer_.nested([&]() -> Status {
    QC_TRY(inner.writeNodes());
    // Each output needs a node of its own in the body.
    for (const Output &output : graph.outputs())
      body.outputs.push_back({writer_.add({"Identity", {inner.tensors(output.value).stored}}),
                              graph.type(output.value)});
    return {};
  }));
  return std::make_shared<const Body>(std::move(body));
}

Result<Operation> Exporter::branch(const Node &node, const Texts &operands) {
  Texts inputs(operands.begin() + 1, operands.end());
  Operation operation{"If", {operands.front()}};
  operation.attributes["then_branch"] = QC_TRY(bodyOf(node, 0, inputs, {}));
  operation.attributes["else_branch"] = QC_TRY(bodyOf(node, 1, inputs, {}));
  return operation;
}

Result<Operation> Exporter::loop(const Node &node, const Texts &operands) {
  const Graph &body = *node.bodies[0];
  int64_t carried = node.attributes.integer("carried");
  Texts inputs = operands;
  std::vector<Port> ports;
  for (int64_t i = 0; i <= carried; ++i) {
    const Value &input = body.value(body.inputs()[i]);
    inputs[i] = writer_.names().fresh(input.name);
    ports.push_back({inputs[i], input.type});
  }
  ports.insert(ports.begin() + 1, {writer_.names().fresh("goes_on"), Type(ElemKind::Bool, {})});

  Operation operation{"Loop", {""}};
  if (const Shape &trips = node.attributes.shape("trips"); !trips.empty())
    operation.inputs = {writer_.add({"Squeeze", {writer_.addSizes("trips", trips)}})};
  operation.inputs.insert(operation.inputs.end(), operands.begin(), operands.begin() + 1 + carried);
  operation.attributes["body"] = QC_TRY(bodyOf(node, 0, inputs, std::move(ports)));
  return operation;
}

Status Exporter::addNode(const Node &node) {
  ValueId result = node.result();
  const std::string &name = tensors(result).stored;
  Operation last;
  if (node.is("Dequantize")) {
    last =
        QC_TRY(conversion("DequantizeLinear", tensors(node.operands[0]).stored, node.operands[0]));
    last.name = node.name;
  } else if (node.op->rule == QuantRule::Converts) {
    last = QC_TRY(conversion("QuantizeLinear", QC_TRY(realOf(node.operands[0])), result));
    last.name = node.name;
  } else {
    std::vector<std::string> inputs;
    inputs.reserve(node.operands.size());
    for (ValueId operand : node.operands)
      inputs.push_back(QC_TRY(realOf(operand)));
    last = QC_TRY(node.is("If")     ? branch(node, inputs)
                  : node.is("Loop") ? loop(node, inputs)
                                    : exportNode(writer_, graph_, node, std::move(inputs)));
    last.name = node.name;
    last.outputs.clear();
    for (ValueId each : node.results)
      last.outputs.push_back(tensors(each).stored);
    if (writer_.opset() >= 21)
      last = QC_TRY(keptLoadable(node, std::move(last)));
    if (graph_.type(result).isQuantized()) {
      last.outputs[0] = writer_.names().fresh(name + "_unrounded");
      last = QC_TRY(conversion("QuantizeLinear", writer_.add(std::move(last)), result));
    }
  }
  if (last.outputs.empty())
    last.outputs = {name};
  writer_.add(std::move(last));
  for (ValueId each : node.results)
    writer_.offerShape(tensors(each).stored, graph_.type(each).shape());
  return {};
}

/// Where int8 codes are dequantized and then moved, ONNX Runtime's optimizer rounds them again with
/// a node of its own, and from opset 21 on it then fails on that node. So this writes the node
/// first, which changes no value, and hides a MatMul's bias, for which it would add a Reshape.
Result<Operation> Exporter::keptLoadable(const Node &node, Operation operation) {
  if (node.operands.empty())
    return operation;
  auto holdsBytes = [&](ValueId id) {
    const Type &type = graph_.type(id);
    return type.kind() == ElemKind::Int8 && type.isQuantized() && !type.quantization().axis;
  };
  auto isStackedProduct = [&](ValueId id) {
    const Node *product = graph_.producer(id);
    return product && product->is("MatMul") && graph_.type(id).rank() != 2 &&
           holdsBytes(product->operands[0]);
  };
  if (node.is("Add") && std::ranges::any_of(node.operands, isStackedProduct))
    operation.op = "Sum";
  ValueId from = tensors(node.operands[0]).movedFrom.value_or(node.operands[0]);
  bool moves = node.is("Reshape") || node.is("Transpose") || node.is("MaxPool") || node.is("Slice");
  if (!moves || !holdsBytes(from) || graph_.type(node.result()).isQuantized())
    return operation;
  tensors(node.result()).movedFrom = from;
  operation.outputs.clear();
  std::string codes =
      writer_.add(QC_TRY(conversion("QuantizeLinear", writer_.add(std::move(operation)), from)));
  return conversion("DequantizeLinear", codes, from);
}

/// The readers of a quantized value share one DequantizeLinear.
Result<std::string> Exporter::realOf(ValueId id) {
  Tensors &names = tensors(id);
  if (!graph_.type(id).isQuantized())
    return names.stored;
  if (names.real.empty()) {
    Operation dequantize = QC_TRY(conversion("DequantizeLinear", names.stored, id));
    dequantize.outputs = {writer_.names().fresh(names.stored + "_dequantized")};
    names.real = writer_.add(std::move(dequantize));
  }
  return names.real;
}

/// The scales and the zero points. Outside blocks, neighbours that share a pair each get a copy.
std::pair<Tensor, Tensor> parametersOf(const Type &type) {
  const Quantization &grid = type.quantization();
  Shape shape = grid.isBlocked ? grid.pairShape(type.shape())
                : grid.axis    ? Shape{type.dim(*grid.axis)}
                               : Shape();
  int64_t copies = grid.isBlocked ? 1 : grid.blockSize;
  Tensor scales(Type(ElemKind::Float32, shape));
  Tensor offsets(grid.isFourBit ? fourBitType(type.kind(), shape) : Type(type.kind(), shape));
  visitKind(type.kind(), [&]<typename Code>(Code) {
    std::span<float> scaleValues = scales.mutableValues<float>();
    std::span<Code> offsetValues = offsets.mutableValues<Code>();
    for (int64_t i = 0; i < scales.size(); ++i) {
      scaleValues[i] = grid.scales[i / copies];
      offsetValues[i] = grid.offsets[i / copies];
    }
  });
  return {scales, offsets};
}

/// A QuantizeLinear or DequantizeLinear node with the parameters of `quantized`.
Result<Operation> Exporter::conversion(const std::string &op, const std::string &input,
                                       ValueId quantized) {
  const Type &type = graph_.type(quantized);
  const Quantization &quantization = type.quantization();
  bool isWide = type.kind() == ElemKind::Int32;
  if (isWide &&
      (op == "QuantizeLinear" || std::ranges::any_of(quantization.offsets, std::identity())))
    return unsupported("ONNX has 32-bit codes only as stored values with offset 0, and ",
                       quote(graph_.value(quantized).name), " is ", type);
  if (sizeOf(type.kind()) == 2 || quantization.isFourBit || quantization.isBlocked)
    writer_.needOpset(21);

  Tensors &names = tensors(quantized);
  if (names.scale.empty()) {
    auto [scales, offsets] = parametersOf(type);
    names.scale = writer_.addConstant(names.stored + "_scale", scales);
    names.zeroPoint = writer_.addConstant(names.stored + "_zero_point", offsets);
  }
  Operation operation{op, {input, names.scale, names.zeroPoint}};
  if (quantization.axis)
    operation.attributes["axis"] = int64_t{*quantization.axis};
  if (quantization.isBlocked)
    operation.attributes["block_size"] = quantization.blockSize;
  return operation;
}

} // namespace

Result<Model> exportGraph(const Graph &graph) {
  Graph spelled = QC_TRY(spellOut(graph));
  // Some ops are spelled differently at a later opset, so one that raises it means starting over.
  for (int64_t opset = lowestExportedOpset;;) {
    ModelWriter writer(opset);
    QC_TRY(Exporter(spelled, writer).writeModel());
    if (writer.neededOpset() == opset)
      return std::move(writer.model());
    opset = writer.neededOpset();
  }
}

} // namespace qc::onnx
