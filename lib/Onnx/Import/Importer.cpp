#include "Import/Importer.h"

#include "Import/ModelEdits.h"
#include "Import/QuantizationOps.h"
#include "Import/Schedule.h"

namespace qc::onnx {
namespace {

Result<ImportRule> findRule(const Operation &operation) {
  static const std::map<std::string_view, ImportRule> rules = [] {
    std::map<std::string_view, ImportRule> all;
    for (auto group : {elementwiseRules, layerRules, quantizationRules, samplingRules, shapeRules})
      for (const ImportRule &rule : group())
        all.emplace(rule.op, rule);
    return all;
  }();
  if (operation.domain.empty() && rules.contains(operation.op))
    return rules.at(operation.op);
  if (operation.domain.empty() && opsetOfSameOp(operation.op))
    return ImportRule{operation.op, 1, importSameOp};
  return unsupported(describe(operation), ": unknown operator ", quote(operation.op), " of domain ",
                     quote(operation.domain.empty() ? "ai.onnx" : operation.domain));
}

class Importer {
public:
  Importer(const Model &model, std::vector<const Operation *> operations);
  Result<Graph> run();

private:
  Status addInput(const Port &input);
  Status addOperation(const Operation &operation);
  Status translate(NodeImport &node, const ImportRule &rule);
  Result<ValueId> valueOf(const std::string &name);
  const Tensor *storedTensor(const std::string &name) const;
  Type withQuantization(const std::string &name, const Type &type, bool isConstant) const;

  const Model &model_;
  std::vector<const Operation *> operations_;
  ImportState state_;
  std::unordered_map<std::string_view, const Result<Tensor> *> stored_;
  /// For each tensor, the first DequantizeLinear that reads it as codes.
  std::unordered_map<std::string_view, const Operation *> dequantizers_;
  std::unordered_map<std::string_view, Result<ValueId>> values_;
};

Importer::Importer(const Model &model, std::vector<const Operation *> operations)
    : model_(model), operations_(std::move(operations)), state_{model.opset} {
  for (const std::string &name : tensorNames(model))
    state_.names.reserve(name);
  for (const Initializer &initializer : model.initializers)
    stored_.emplace(initializer.name, &initializer.tensor);
  for (const Operation *operation : operations_)
    if (operation->op == "DequantizeLinear" && operation->inputs.size() > 1)
      dequantizers_.emplace(operation->inputs.front(), operation);
}

Result<Graph> Importer::run() {
  // First, because an unknown operator says more than the odd types that come with it.
  for (const Operation *operation : operations_)
    QC_TRY(findRule(*operation));
  Graph &graph = state_.graph;
  graph.name = model_.name;
  graph.metadata = model_.metadata;
  for (const Port &input : model_.inputs)
    QC_TRY(addInput(input));
  for (const Operation *operation : operations_)
    QC_TRY(addOperation(*operation));
  for (const Port &output : model_.outputs)
    QC_TRY(graph.addOutput(output.name, QC_TRY(valueOf(output.name))));
  QC_TRY(graph.verify());
  return std::move(graph);
}

Status Importer::addInput(const Port &input) {
  std::string place = concat("input ", quote(input.name));
  if (!input.type)
    return input.type.error().within(place);
  if (!input.hasShape)
    return unsupported(place, ": its rank is unknown; give it a shape");
  Type type = withQuantization(input.name, *input.type, false);
  values_.emplace(input.name, QC_TRY(state_.graph.addInput(input.name, type)));
  return {};
}

Status Importer::addOperation(const Operation &operation) {
  ImportRule rule = QC_TRY(findRule(operation));
  std::string place = describe(operation);
  NodeImport::Inputs inputs(operation.inputs.size());
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (operation.inputs[position].empty())
      continue;
    inputs[position] = QC_TRY(valueOf(operation.inputs[position]).within(place));
    if (!rule.readsQuantized) {
      NodeImport conversion(state_, operation, {});
      inputs[position] = QC_TRY(plainCodes(conversion, *inputs[position]).within(place));
    }
  }
  NodeImport node(state_, operation, std::move(inputs));
  if (Status status = translate(node, rule); !status)
    // The graph names the node too, where it has become one of the same op.
    return status.error().message.starts_with(place) ? status : status.error().within(place);

  for (size_t position = 0; position < operation.outputs.size(); ++position)
    values_.emplace(operation.outputs[position],
                    position < node.outputs().size()
                        ? Result<ValueId>(node.outputs()[position])
                        : unsupported("output ", position, " of ", place, " is not supported"));
  return {};
}

Status Importer::translate(NodeImport &node, const ImportRule &rule) {
  for (int position = 0; position < rule.requiredInputs; ++position)
    if (!node.has(position))
      return invalidInput("input ", position, " is missing");
  Result<NodeSpec> spec = rule.translate(node);
  QC_TRY(node.typeError());
  if (!spec)
    return spec.error();
  QC_TRY(node.checkEverythingIsRead());
  return node.give(std::move(*spec));
}

/// An initializer enters the graph when it is first read.
Result<ValueId> Importer::valueOf(const std::string &name) {
  if (auto known = values_.find(name); known != values_.end())
    return known->second;
  const Result<Tensor> &stored = *stored_.at(name);
  if (!stored)
    return stored.error().within(concat("tensor ", quote(name)));
  Tensor tensor = stored->withType(withQuantization(name, stored->type(), true));
  return values_.emplace(name, state_.graph.addConstant(name, tensor)).first->second;
}

const Tensor *Importer::storedTensor(const std::string &name) const {
  auto stored = stored_.find(name);
  return stored != stored_.end() && *stored->second ? &**stored->second : nullptr;
}

/// The type of an input or an initializer, quantized if a DequantizeLinear says how. Whatever is
/// wrong with that node is reported when its turn comes.
Type Importer::withQuantization(const std::string &name, const Type &type, bool isConstant) const {
  auto found = dequantizers_.find(name);
  if (found == dequantizers_.end() || (!isConstant && sizeOf(type.kind()) > 2))
    return type;
  const std::vector<std::string> &inputs = found->second->inputs;
  bool hasZeroPoint = inputs.size() > 2 && !inputs[2].empty();
  const Tensor *scale = storedTensor(inputs[1]);
  const Tensor *zeroPoint = hasZeroPoint ? storedTensor(inputs[2]) : nullptr;
  if (!scale || (hasZeroPoint && !zeroPoint))
    return type;
  AttributeReader attributes(*found->second);
  Result<Quantization> quantization = readQuantization(
      attributes, type, isConstant, *scale, zeroPoint ? std::optional(*zeroPoint) : std::nullopt);
  return quantization ? Type(*quantization, type.shape()) : type;
}

} // namespace

Result<Graph> importModel(Model model, const LoadOptions &options) {
  if (model.opset < oldestOpset || model.opset > newestOpset)
    return unsupported("opset ", model.opset, " is not supported, only ", oldestOpset, " to ",
                       newestOpset);
  gatherConstants(model);
  QC_TRY(applyOptions(model, options));
  std::vector<std::string> outputs(model.outputs.size());
  std::ranges::transform(model.outputs, outputs.begin(), &Port::name);
  return Importer(model, QC_TRY(schedule(model, outputs))).run();
}

} // namespace qc::onnx
