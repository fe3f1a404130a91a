#include "Import/Evaluator.h"

#include "qc/Transforms/Transforms.h"

#include <numeric>

namespace qc::onnx {
namespace {

/// Shapes and lists of pads are far shorter, and so are the formulas of real models' sizes.
constexpr int64_t maxNumbers = 256;
constexpr size_t maxFormulaLength = 2000;

bool isSmall(const Type &type) {
  return type.isStatic() && !type.isQuantized() && type.elementCount() <= maxNumbers;
}

bool onlyMovesElements(const Node &node) {
  static const std::set<std::string_view> ops = {"Concat",  "Expand", "Gather", "Identity",
                                                 "Reshape", "Slice",  "Tile",   "Transpose"};
  return ops.contains(node.op->name);
}

bool hasFreeDims(const Node &node) {
  return std::ranges::any_of(node.attributes, [](const auto &attribute) {
    const Shape *shape = std::get_if<Shape>(&attribute.second);
    return shape && !isStatic(*shape);
  });
}

std::optional<Numbers> mapElements(std::string_view op, const std::vector<Numbers> &operands,
                                   const Type &type) {
  Numbers results;
  for (int64_t i = 0; i < type.elementCount(); ++i) {
    Numbers elements;
    for (const Numbers &operand : operands) {
      if (operand.size() != 1 && operand.size() != type.elementCount())
        return std::nullopt;
      elements.push_back(operand[i % operand.size()]);
    }
    std::optional<Number> result = applySymbolically(op, elements, type.kind());
    if (!result || concat(result->numerator).size() > maxFormulaLength)
      return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

std::optional<Numbers> multiplyAll(const Numbers &factors, const Type &type) {
  std::optional<Numbers> product = Numbers{{1}};
  for (const Number &factor : factors)
    if (product)
      product = mapElements("Mul", {*product, {factor}}, type);
  return product;
}

/// Runs the node with other operands.
Result<Tensor> evaluateOn(NodeSpec spec, const std::vector<Tensor> &operands, size_t result = 0) {
  Graph graph;
  for (size_t i = 0; i < operands.size(); ++i)
    spec.operands[i] = graph.addConstant(concat("operand", i), operands[i]);
  return QC_TRY(evaluateNode(graph, spec))[result];
}

} // namespace

Result<Tensor> Evaluator::constant(ValueId id) {
  Known known = QC_TRY(evaluate(id));
  if (const auto *tensor = std::get_if<Tensor>(&known))
    return *tensor;
  return unsupported("it depends on free dimensions; give them sizes");
}

Result<Numbers> Evaluator::numbers(ValueId id) {
  if (!isInteger(graph_.type(id).kind()) || !isSmall(graph_.type(id)))
    return invalidInput("it is ", graph_.type(id), ", not a short list of integers");
  Known known = QC_TRY(evaluate(id));
  const auto *tensor = std::get_if<Tensor>(&known);
  return tensor ? *numbersOf(*tensor) : std::get<Numbers>(known);
}

const Result<Evaluator::Known> &Evaluator::evaluate(ValueId root) {
  std::vector<std::pair<ValueId, size_t>> path = {{root, 0}};
  while (!known_.contains(root)) {
    auto &[id, position] = path.back();
    const Node *node = graph_.producer(id);
    if (auto operand = node ? nextOperandToEvaluate(*node, position) : std::nullopt) {
      path.emplace_back(*operand, 0);
    } else {
      known_.emplace(id, compute(id));
      path.pop_back();
    }
  }
  return known_.at(root);
}

/// Stops at an operand that has failed, so that the weights of a layer are not computed in vain.
std::optional<ValueId> Evaluator::nextOperandToEvaluate(const Node &node, size_t &position) const {
  for (; position < node.operands.size(); ++position) {
    auto known = known_.find(node.operands[position]);
    if (known == known_.end())
      return node.operands[position];
    if (!known->second)
      break;
  }
  return std::nullopt;
}

Result<Evaluator::Known> Evaluator::assumed(const Value &input) const {
  std::optional<Tensor> value = assume_ ? assume_(input.name) : std::nullopt;
  if (!value)
    return unsupported("it depends on the model's input ", quote(input.name));
  if (value->kind() != input.type.kind() || value->type().shape() != input.type.shape())
    return invalidInput("input ", quote(input.name), " is ", input.type, ", not ", value->type());
  return Known(value->withType(input.type));
}

Result<Evaluator::Known> Evaluator::compute(ValueId id) const {
  if (const Tensor *tensor = graph_.constant(id))
    return Known(*tensor);
  const Node *node = graph_.producer(id);
  if (!node)
    return assumed(graph_.value(id));
  if (!node->bodies.empty() ||
      (!graph_.type(id).isStatic() && node->attributes.contains("count_name")))
    return unsupported("it depends on what ", graph_.describe(*node), " gives when it runs");

  std::vector<Tensor> constants;
  for (ValueId operand : node->operands) {
    Known known = QC_TRY(known_.at(operand));
    if (const auto *tensor = std::get_if<Tensor>(&known))
      constants.push_back(*tensor);
  }
  if (constants.size() == node->operands.size() && !hasFreeDims(*node))
    return Known(QC_TRY(evaluateOn(graph_.specOf(*node), constants,
                                   std::ranges::find(node->results, id) - node->results.begin())));

  auto numbers = isSmall(graph_.type(id)) ? computeSymbolically(*node) : std::nullopt;
  if (!numbers)
    return unsupported(graph_.describe(*node), " cannot be evaluated over free dimensions; give "
                                               "them sizes");
  std::optional<Tensor> tensor = tensorOf(*numbers, graph_.type(id));
  return tensor ? Known(*tensor) : Known(*numbers);
}

std::optional<Numbers> Evaluator::computeSymbolically(const Node &node) const {
  if (node.is("Sizes")) {
    Numbers sizes;
    for (const Dim &dim : node.attributes.shape("values"))
      sizes.push_back({.numerator = dim, .isFromSizes = true});
    return sizes;
  }
  std::vector<Numbers> operands;
  for (ValueId operand : node.operands) {
    if (!isSmall(graph_.type(operand)))
      return std::nullopt;
    const Known &known = *known_.at(operand);
    const auto *tensor = std::get_if<Tensor>(&known);
    std::optional<Numbers> numbers = tensor ? numbersOf(*tensor) : std::get<Numbers>(known);
    if (!numbers)
      return std::nullopt;
    operands.push_back(std::move(*numbers));
  }
  const Type &type = graph_.type(node.result());
  if (node.is("ReduceProd") && type.elementCount() == 1)
    return multiplyAll(operands[0], type);
  return onlyMovesElements(node) ? rearrange(node, operands)
                                 : mapElements(node.op->name, operands, type);
}

/// Runs the node on the positions of the elements, to learn where each one goes.
std::optional<Numbers> Evaluator::rearrange(const Node &node,
                                            const std::vector<Numbers> &operands) const {
  Numbers elements;
  std::vector<Tensor> positions;
  for (size_t i = 0; i < operands.size(); ++i) {
    Ints range(operands[i].size());
    std::iota(range.begin(), range.end(), std::ssize(elements));
    positions.push_back(Tensor::of(graph_.type(node.operands[i]).extents(), range));
    elements.insert(elements.end(), operands[i].begin(), operands[i].end());
  }
  if (node.is("Gather")) {
    const auto *indices = std::get_if<Tensor>(&*known_.at(node.operands[1]));
    if (!indices)
      return std::nullopt;
    positions[1] = *indices;
  }
  if (hasFreeDims(node))
    return std::nullopt;
  Result<Tensor> moved = evaluateOn(graph_.specOf(node), positions);
  if (!moved)
    return std::nullopt;
  Numbers results;
  for (int64_t position : moved->values<int64_t>())
    results.push_back(elements[position]);
  return results;
}

} // namespace qc::onnx
