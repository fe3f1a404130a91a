#include "Import/Scope.h"

#include "Import/QuantizationOps.h"
#include "Import/Schedule.h"

namespace qc::onnx {
namespace {

Result<ImportRule> findRule(const Operation &operation) {
  static const std::map<std::string_view, ImportRule> rules = [] {
    std::map<std::string_view, ImportRule> all = {{"If", {"If", 1}}, {"Loop", {"Loop", 0}}};
    for (auto group :
         {einsumRules, elementwiseRules, indexingRules, integerRules, layerRules, quantizationRules,
          recurrentRules, reductionRules, resizeRules, samplingRules, shapeRules, transformerRules})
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

Result<ValueIds> applyRule(NodeImport &node, const ImportRule &rule) {
  NodeSpec spec = QC_TRY(rule.translate(node));
  QC_TRY(node.typeError());
  QC_TRY(node.checkEverythingIsRead());
  QC_TRY(node.give(std::move(spec)));
  return node.outputs();
}

Result<ValueIds> translate(Scope &scope, NodeImport &node, const ImportRule &rule) {
  for (int position = 0; position < rule.requiredInputs; ++position)
    if (!node.has(position))
      return invalidInput("input ", position, " is missing");
  Result<ValueIds> outputs = rule.op == "If"     ? importIf(scope, node)
                             : rule.op == "Loop" ? importLoop(scope, node)
                                                 : applyRule(node, rule);
  QC_TRY(node.typeError());
  if (outputs)
    QC_TRY(node.checkEverythingIsRead());
  return outputs;
}

} // namespace

Result<Scope::Operations> Scope::plan(const Body &body, const Texts &outerTensors) {
  Operations operations = QC_TRY(schedule(body, outerTensors));
  for (const Operation *operation : operations) {
    QC_TRY(findRule(*operation));
    if (operation->op == "DequantizeLinear" && operation->inputs.size() > 1)
      shared_.dequantizers.emplace(operation->inputs.front(), operation);
  }
  // One that no output needs still says what an input's codes mean.
  for (const Operation &operation : body.operations)
    if (operation.op == "DequantizeLinear" && operation.inputs.size() > 1)
      shared_.dequantizers.emplace(operation.inputs.front(), &operation);
  return operations;
}

Status Scope::addInput(const Port &input) {
  std::string place = concat("input ", quote(input.name));
  if (!input.type)
    return input.type.error().within(place);
  if (!input.hasShape)
    return unsupported(place, ": its rank is unknown; give it a shape");
  Type type = isFourBit(*input.type) ? Type(input.type->kind(), input.type->shape())
                                     : withQuantization(input.name, *input.type, false);
  define(input.name, QC_TRY(graph().addInput(input.name, type)));
  return {};
}

Status Scope::assumeFourBits(const Port &input) {
  Result<Tensor> bytes = state_.assuming.constant(QC_TRY(valueOf(input.name)));
  if (!bytes)
    return unsupported("input ", quote(input.name), ": only constants can be 4-bit integers");
  const Quantization &grid = input.type->quantization();
  for (int64_t value : bytes->toVector<int64_t>())
    if (value < grid.lowestCode() || value > grid.highestCode())
      return invalidInput("input ", quote(input.name), ": ", value, " does not fit 4 bits");
  define(input.name,
         graph().addConstant(shared_.names.fresh(input.name), bytes->withType(*input.type)));
  return {};
}

Status Scope::addOperations(const Operations &operations) {
  for (const Operation *operation : operations)
    QC_TRY(addOperation(*operation));
  return {};
}

Status Scope::addOperation(const Operation &operation) {
  ImportRule rule = QC_TRY(findRule(operation));
  std::string place = describe(operation);
  NodeImport::Inputs inputs(operation.inputs.size());
  for (size_t position = 0; position < inputs.size(); ++position) {
    const std::string &name = operation.inputs[position];
    if (name.empty())
      continue;
    ValueId value = QC_TRY(valueOf(name).within(place));
    bool isHalf = graph().type(value).kind() == ElemKind::Float16;
    bool isTakenAsItIs = isHalf ? rule.op.starts_with("Cast") : rule.readsQuantized;
    inputs[position] = isTakenAsItIs ? value : QC_TRY(operandOf(name).within(place));
  }
  NodeImport node(state_, operation, std::move(inputs));
  Result<ValueIds> outputs = translate(*this, node, rule);
  if (!outputs)
    // The graph names the node too, where it has become one of the same op.
    return outputs.error().message.starts_with(place) ? outputs.error()
                                                      : outputs.error().within(place);

  for (size_t position = 0; position < operation.outputs.size(); ++position)
    values_.insert_or_assign(operation.outputs[position],
                             position < outputs->size() ? Result<ValueId>((*outputs)[position])
                                                        : unsupported("output ", position, " of ",
                                                                      place, " is not supported"));
  return {};
}

Result<ValueId> Scope::valueOf(const std::string &name) {
  if (auto known = values_.find(name); known != values_.end())
    return known->second;
  auto found = shared_.stored.find(name);
  if (found == shared_.stored.end())
    return invalidInput("nothing defines the tensor ", quote(name));
  const Result<Tensor> &stored = *found->second;
  if (!stored)
    return stored.error().within(concat("tensor ", quote(name)));
  Tensor tensor = stored->withType(withQuantization(name, stored->type(), true));
  return values_.emplace(found->first, graph().addConstant(name, tensor)).first->second;
}

Result<ValueId> Scope::operandOf(const std::string &name) {
  ValueId value = QC_TRY(valueOf(name));
  if (!graph().type(value).isQuantized())
    return widened(value);
  Operation reader{.outputs = {name}};
  NodeImport conversion(state_, reader, {});
  return plainCodes(conversion, value);
}

Result<ValueId> Scope::widened(ValueId value) {
  if (graph().type(value).kind() != ElemKind::Float16)
    return value;
  if (widened_.contains(value))
    return widened_[value];
  NodeSpec spec = castSpec(value, ElemKind::Float32);
  spec.resultNames = {shared_.names.fresh(graph().value(value).name + "_float32")};
  const Tensor *stored = graph().constant(value);
  return widened_[value] =
             stored ? graph().addConstant(spec.resultNames[0],
                                          Tensor::of(stored->extents(), stored->toVector<float>()))
                    : QC_TRY(graph().addNode(std::move(spec)));
}

const Tensor *Scope::storedTensor(const std::string &name) const {
  auto stored = shared_.stored.find(name);
  return stored != shared_.stored.end() && *stored->second ? &**stored->second : nullptr;
}

/// The type of an input or an initializer, quantized if a DequantizeLinear says how. Whatever is
/// wrong with that node is reported when its turn comes.
Type Scope::withQuantization(const std::string &name, const Type &type, bool isConstant) const {
  auto found = shared_.dequantizers.find(name);
  if (found == shared_.dequantizers.end() || (!isConstant && sizeOf(type.kind()) > 2))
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

} // namespace qc::onnx
