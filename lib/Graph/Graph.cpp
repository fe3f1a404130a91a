#include "qc/Graph/Graph.h"

#include "qc/Graph/Builder.h"

namespace qc {
namespace {

std::string describeNode(const std::string &op, const std::string &name,
                         const std::string &resultName) {
  const std::string &shown = name.empty() ? resultName : name;
  std::string kind = findOp(op) ? op : quote(op);
  return shown.empty() ? kind : concat(kind, " ", quote(shown));
}

Status completeAttributes(const OpDef &op, Attributes &attributes) {
  for (const auto &[name, value] : attributes) {
    auto spec = std::ranges::find(op.attributes, name, &AttributeSpec::name);
    if (spec == op.attributes.end())
      return invalidInput("there is no attribute ", quote(name));
    if (value.index() != spec->fallback.index())
      return invalidInput("attribute ", quote(name), " has the wrong type");
  }
  for (const AttributeSpec &spec : op.attributes)
    if (attributes.emplace(spec.name, spec.fallback).second && spec.isRequired)
      return invalidInput("attribute ", quote(spec.name), " is missing");
  return {};
}

Status checkQuantRule(const OpDef &op, bool readsCodes, bool writesCodes) {
  if (op.rule == QuantRule::Never && (readsCodes || writesCodes))
    return invalidInput("it cannot read or give quantized values");
  if (op.rule != QuantRule::Converts)
    return {};
  if (readsCodes != (op.name != "Quantize"))
    return invalidInput("its operand must ", readsCodes ? "not " : "", "be quantized");
  if (writesCodes != (op.name != "Dequantize"))
    return invalidInput("its result must ", writesCodes ? "not " : "", "be quantized");
  return {};
}

} // namespace

ValueId Graph::addValue(const std::string &wantedName, Value value) {
  auto id = static_cast<ValueId>(values_.size());
  // Growing the table shuffles its entries, and collisions chase them. In a large graph each of
  // those steps misses the cache, so the table is kept sparse and grows seldom.
  if (2 * values_.size() > valuesByName_.bucket_count())
    valuesByName_.reserve(16 * values_.size());
  value.name = wantedName;
  // Starting from the id finds a free suffix at once, however many values want one name.
  for (size_t suffix = values_.size(); !valuesByName_.emplace(value.name, id).second; ++suffix)
    value.name = concat(wantedName, "_", suffix);
  values_.push_back(std::move(value));
  return id;
}

Result<ValueId> Graph::addInput(const std::string &inputName, Type type) {
  if (inputName.empty() || valuesByName_.contains(inputName))
    return invalidInput("input name ", quote(inputName), " is empty or taken");
  QC_TRY(type.verify().within(concat("input ", quote(inputName))));
  inputs_.push_back(addValue(inputName, {.type = std::move(type)}));
  return inputs_.back();
}

ValueId Graph::addConstant(const std::string &valueName, Tensor tensor) {
  Type type = tensor.type();
  return addValue(valueName.empty() ? "constant" : valueName,
                  {.type = std::move(type), .constant = std::move(tensor)});
}

Result<Types> Graph::checkNode(NodeSpec &spec) const {
  const OpDef *op = findOp(spec.op);
  if (!op)
    return unsupported("there is no such op");
  if (std::ssize(spec.operands) < op->minOperands || std::ssize(spec.operands) > op->maxOperands)
    return invalidInput("it cannot take ", spec.operands.size(), " operands");
  QC_TRY(completeAttributes(*op, spec.attributes));

  NodeSignature signature{.attributes = spec.attributes, .bodies = spec.bodies};
  bool readsCodes = false;
  bool readsHalves = false;
  for (ValueId operand : spec.operands) {
    if (indexOf(operand) >= values_.size())
      return invalidInput("an operand is not a value of this graph");
    if (constant(operand))
      QC_TRY(type(operand).verify().within(quote(value(operand).name)));
    bool isHalf = type(operand).kind() == ElemKind::Float16 && spec.bodies.empty();
    signature.operands.push_back(isHalf ? Type(ElemKind::Float32, type(operand).shape())
                                        : type(operand).real());
    readsHalves |= isHalf;
    signature.constants.push_back(constant(operand));
    readsCodes |= type(operand).isQuantized();
  }
  QC_TRY(checkQuantRule(*op, readsCodes, spec.quantization.has_value()));

  Types results = QC_TRY(op->expand ? inferByExpanding(*op, spec) : op->infer(signature));
  if (spec.quantization) {
    if (results[0].kind() != ElemKind::Float32)
      return invalidInput("a result of kind ", results[0].kind(), " cannot be quantized");
    if (spec.quantization->isFourBit)
      return unsupported("only constants can have 4-bit codes");
    results[0] = Type(*spec.quantization, results[0].shape());
  }
  for (Type &result : results)
    if (readsHalves && result.kind() == ElemKind::Float32 && op->name != "Cast")
      result = Type(ElemKind::Float16, result.shape());
  for (const Type &result : results)
    QC_TRY(result.verify());
  return results;
}

Result<Types> Graph::inferByExpanding(const OpDef &op, const NodeSpec &spec) const {
  Builder builder;
  ValueIds operands;
  for (ValueId operand : spec.operands)
    operands.push_back(constant(operand)
                           ? builder.constant(*constant(operand))
                           : builder.input(concat("operand", operands.size()), type(operand)));
  Types results;
  for (ValueId result : op.expand(builder, operands, spec.attributes))
    results.push_back(builder.type(result).real());
  QC_TRY(builder.status());
  return results;
}

Result<ValueId> Graph::addNode(NodeSpec spec) {
  Result<Types> types = checkNode(spec);
  spec.resultNames.resize(types ? types->size() : 1);
  if (!types)
    return types.error().within(describeNode(spec.op, spec.name, spec.resultNames[0]));
  Node node{
      findOp(spec.op),       spec.name, std::move(spec.operands), {}, std::move(spec.attributes),
      std::move(spec.bodies)};
  for (size_t i = 0; i < types->size(); ++i) {
    const std::string &wanted = spec.resultNames[i];
    node.results.push_back(addValue(wanted.empty() ? concat(spec.op, "_", values_.size()) : wanted,
                                    {.type = (*types)[i], .producer = nodes_.size()}));
  }
  nodes_.push_back(std::move(node));
  return nodes_.back().result();
}

Status Graph::addOutput(const std::string &outputName, ValueId id) {
  if (indexOf(id) >= values_.size())
    return invalidInput("output ", quote(outputName), " is not a value of this graph");
  if (outputName.empty() || !outputNames_.insert(outputName).second)
    return invalidInput("output name ", quote(outputName), " is empty or taken");
  outputs_.push_back({outputName, id});
  return {};
}

const Tensor *Graph::constant(ValueId id) const {
  return value(id).constant ? &*value(id).constant : nullptr;
}

const Node *Graph::producer(ValueId id) const {
  return value(id).producer ? &nodes_[*value(id).producer] : nullptr;
}

std::optional<ValueId> Graph::findValue(const std::string &valueName) const {
  auto found = valuesByName_.find(valueName);
  return found == valuesByName_.end() ? std::nullopt : std::optional(found->second);
}

NodeSpec Graph::specOf(const Node &node) const {
  NodeSpec spec{node.op->name, node.operands, node.attributes, node.name};
  spec.bodies = node.bodies;
  for (ValueId result : node.results)
    spec.resultNames.push_back(value(result).name);
  if (type(node.result()).isQuantized())
    spec.quantization = type(node.result()).quantization();
  return spec;
}

std::string Graph::describe(const Node &node) const {
  return describeNode(node.op->name, node.name, value(node.result()).name);
}

std::set<std::string> Graph::freeDims() const {
  std::set<std::string> names;
  for (ValueId input : inputs_)
    for (const Dim &dim : type(input).shape())
      dim.collectSymbols(names);
  return names;
}

bool Graph::hasQuantizedValues() const {
  return std::ranges::any_of(values_,
                             [](const Value &value) { return value.type.isQuantized(); }) ||
         std::ranges::any_of(nodes_, [](const Node &node) {
           return std::ranges::any_of(node.bodies, &Graph::hasQuantizedValues);
         });
}

Status Graph::verify() const { return verifyWithin(freeDims()); }

Status Graph::verifyWithin(std::set<std::string> knownSizes) const {
  if (outputs_.empty())
    return invalidInput("the graph has no outputs");

  for (const Node &node : nodes_) {
    NodeSpec spec = specOf(node);
    QC_TRY(checkNode(spec).within(describe(node)));
    std::set<std::string> used;
    for (const auto &[attributeName, attribute] : node.attributes)
      if (const auto *shape = std::get_if<Shape>(&attribute))
        for (const Dim &dim : *shape)
          dim.collectSymbols(used);
    for (const std::string &symbol : used)
      if (!knownSizes.contains(symbol))
        return invalidInput(describe(node), ": no input has the dimension ", quote(symbol));
    for (const std::shared_ptr<const Graph> &body : node.bodies)
      QC_TRY(body->verifyWithin(knownSizes).within(describe(node)));
    for (ValueId result : node.results)
      for (const Dim &dim : type(result).shape())
        dim.collectSymbols(knownSizes);
  }
  for (const Output &output : outputs_)
    QC_TRY(type(output.value).verify().within(concat("output ", quote(output.name))));
  return {};
}

Uses::Uses(const Graph &graph) : readers_(graph.values().size()), isOutput_(graph.values().size()) {
  for (const Node &node : graph.nodes())
    for (ValueId operand : node.operands)
      readers_[indexOf(operand)].push_back(&node);
  for (const Output &output : graph.outputs())
    isOutput_[indexOf(output.value)] = true;
}

const Node *Uses::soleReader(ValueId id) const {
  return readers(id).size() == 1 && !isOutput(id) ? readers(id).front() : nullptr;
}

} // namespace qc
