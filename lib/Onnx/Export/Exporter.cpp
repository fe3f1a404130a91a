#include "Export/Exporter.h"

#include "Export/Ops.h"
#include "Export/SpellOut.h"

namespace qc::onnx {
namespace {

/// The first with quantization per axis.
constexpr int64_t lowestExportedOpset = 13;

class Exporter {
public:
  Exporter(const Graph &graph, int64_t opset)
      : graph_(graph), writer_(opset), tensors_(graph.values().size()) {}

  Status run();
  ModelWriter &writer() { return writer_; }

private:
  /// The ONNX tensors that belong to one value.
  struct Tensors {
    std::string stored; ///< The value itself; of a quantized one, its codes.
    std::string real, scale, zeroPoint;
  };

  Tensors &tensors(ValueId id) { return tensors_[indexOf(id)]; }
  Status nameValues();
  Status addNode(const Node &node);
  Result<std::string> realOf(ValueId id);
  Result<Operation> conversion(const std::string &op, const std::string &input, ValueId quantized);

  const Graph &graph_;
  ModelWriter writer_;
  std::vector<Tensors> tensors_;
};

Status Exporter::run() {
  QC_TRY(nameValues());
  Model &model = writer_.model();
  model.name = graph_.name;
  model.metadata = graph_.metadata;
  for (ValueId input : graph_.inputs()) {
    model.inputs.push_back({tensors(input).stored, graph_.type(input)});
    writer_.offerShape(tensors(input).stored, graph_.type(input).shape());
  }
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (const std::optional<Tensor> &constant = graph_.values()[index].constant)
      model.initializers.push_back({tensors_[index].stored, *constant});
  for (const Node &node : graph_.nodes())
    QC_TRY(addNode(node).within(graph_.describe(node)));
  for (const Output &output : graph_.outputs()) {
    if (tensors(output.value).stored != output.name)
      writer_.add({"Identity", {tensors(output.value).stored}, {}, {output.name}});
    model.outputs.push_back({output.name, graph_.type(output.value)});
  }
  return {};
}

/// Inputs and outputs come first, then the values whose names are free, then the others.
Status Exporter::nameValues() {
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
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (tensors_[index].stored.empty() && names.reserve(graph_.values()[index].name))
      tensors_[index].stored = graph_.values()[index].name;
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (tensors_[index].stored.empty())
      tensors_[index].stored = names.fresh(graph_.values()[index].name);
  return {};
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
    last = QC_TRY(exportNode(writer_, graph_, node, std::move(inputs)));
    last.name = node.name;
    if (graph_.type(result).isQuantized()) {
      last.outputs = {writer_.names().fresh(name + "_unrounded")};
      last = QC_TRY(conversion("QuantizeLinear", writer_.add(std::move(last)), result));
    }
  }
  last.outputs = {name};
  writer_.offerShape(writer_.add(std::move(last)), graph_.type(result).shape());
  return {};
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
  if (sizeOf(type.kind()) == 2)
    writer_.needOpset(21);

  Tensors &names = tensors(quantized);
  if (names.scale.empty()) {
    // Neighbours that share a pair each get a copy of it.
    Extents extents = quantization.axis ? Extents{type.dim(*quantization.axis).value()} : Extents();
    Tensor scales(Type(ElemKind::Float32, shapeOf(extents)));
    Tensor offsets(Type(type.kind(), shapeOf(extents)));
    visitKind(type.kind(), [&]<typename Code>(Code) {
      for (int64_t i = 0; i < scales.size(); ++i) {
        scales.mutableValues<float>()[i] = quantization.scales[i / quantization.blockSize];
        offsets.mutableValues<Code>()[i] = quantization.offsets[i / quantization.blockSize];
      }
    });
    names.scale = writer_.addConstant(names.stored + "_scale", scales);
    names.zeroPoint = writer_.addConstant(names.stored + "_zero_point", offsets);
  }
  Operation operation{op, {input, names.scale, names.zeroPoint}};
  if (quantization.axis)
    operation.attributes["axis"] = int64_t{*quantization.axis};
  return operation;
}

} // namespace

Result<Model> exportGraph(const Graph &graph) {
  Graph spelled = QC_TRY(spellOut(graph));
  // Some ops are spelled differently at a later opset, so one that raises it means starting over.
  for (int64_t opset = lowestExportedOpset;;) {
    Exporter exporter(spelled, opset);
    QC_TRY(exporter.run());
    if (exporter.writer().neededOpset() == opset)
      return std::move(exporter.writer().model());
    opset = exporter.writer().neededOpset();
  }
}

} // namespace qc::onnx
