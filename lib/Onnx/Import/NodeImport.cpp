#include "Import/NodeImport.h"

#include <numeric>

namespace qc::onnx {

const AttributeValue *AttributeReader::lookUp(const std::string &name, size_t typeIndex) {
  auto found = all_.find(name);
  if (found == all_.end())
    return nullptr;
  read_.insert(name);
  if (found->second.index() == typeIndex)
    return &found->second;
  const auto *error = std::get_if<Error>(&found->second);
  typeError_ = (error ? *error : invalidInput("it has the wrong type"))
                   .within(concat("attribute ", quote(name)));
  return nullptr;
}

Result<std::string> AttributeReader::choice(const std::string &name,
                                            const std::vector<std::string> &choices) {
  std::string value = find<std::string>(name).value_or(choices.front());
  if (std::ranges::find(choices, value) == choices.end())
    return unsupported(name, " ", quote(value), " is not supported, only ", join(choices));
  return value;
}

Attributes AttributeReader::attributesOf(const std::string &op) {
  Attributes attributes;
  for (const AttributeSpec &spec : findOp(op)->attributes)
    std::visit(
        [&]<typename T>(const T &) {
          if constexpr (!std::is_same_v<T, Shape>)
            if (std::optional<T> value = find<T>(spec.name))
              attributes[spec.name] = *value;
        },
        spec.fallback);
  return attributes;
}

std::optional<std::string> AttributeReader::unreadAttribute() const {
  for (const auto &[name, value] : all_)
    if (!read_.contains(name))
      return name;
  return std::nullopt;
}

NodeImport::NodeImport(ImportState &state, const Operation &operation, Inputs inputs)
    : AttributeReader(operation), state_(state), operation_(operation), inputs_(std::move(inputs)) {
  while (!inputs_.empty() && !inputs_.back())
    inputs_.pop_back();
  isRead_.resize(inputs_.size());
}

ValueId NodeImport::input(size_t position) {
  ignoreInput(position);
  return *inputs_[position];
}

void NodeImport::ignoreInput(size_t position) {
  if (has(position))
    isRead_[position] = true;
}

Result<ValueId> NodeImport::present(size_t position) {
  if (!has(position))
    return invalidInput("input ", position, " is missing");
  return input(position);
}

Result<ValueIds> NodeImport::inputs() {
  ValueIds all;
  for (size_t position = 0; position < inputs_.size(); ++position)
    all.push_back(QC_TRY(present(position)));
  return all;
}

Error NodeImport::notKnown(size_t position, const Error &why) const {
  return why.within(concat("the value of ", quote(operation_.inputs[position]),
                           " is needed when the model is loaded"));
}

Result<Tensor> NodeImport::constant(size_t position) {
  Result<Tensor> tensor = state_.assuming.constant(QC_TRY(present(position)));
  return tensor ? tensor : notKnown(position, tensor.error());
}

std::optional<Tensor> NodeImport::known(size_t position) {
  Result<Tensor> tensor = state_.evaluator.constant(input(position));
  return tensor ? std::optional(*tensor) : std::nullopt;
}

Result<Ints> NodeImport::integers(size_t position) {
  Tensor tensor = QC_TRY(constant(position));
  if (!isInteger(tensor.kind()))
    return invalidInput(quote(operation_.inputs[position]), " is ", tensor.kind(),
                        ", not an integer type");
  return tensor.toVector<int64_t>();
}

Result<Numbers> NodeImport::numbers(size_t position) {
  Result<Numbers> numbers = state_.assuming.numbers(QC_TRY(present(position)));
  return numbers ? numbers : notKnown(position, numbers.error());
}

Result<Shape> NodeImport::sizes(size_t position) {
  Numbers all = QC_TRY(numbers(position));
  Shape sizes(all.size());
  std::ranges::transform(all, sizes.begin(), &Number::numerator);
  return sizes;
}

Result<Ints> NodeImport::list(const std::string &attribute, int since, size_t position) {
  if (opset() < since)
    return find<Ints>(attribute).value_or(Ints());
  return has(position) ? integers(position) : Ints();
}

std::string NodeImport::stem() const {
  auto named = std::ranges::find_if_not(operation_.outputs, &std::string::empty);
  return named == operation_.outputs.end() ? op() : *named;
}

std::string NodeImport::freshName(std::string_view suffix) {
  return state_.names.fresh(stem().append("_").append(suffix));
}

ValueId NodeImport::addConstant(Tensor tensor) {
  return state_.graph.addConstant(freshName("constant"), std::move(tensor));
}

Result<ValueId> NodeImport::add(NodeSpec spec) {
  spec.resultNames = {freshName(spec.op)};
  return state_.graph.addNode(std::move(spec));
}

Status NodeImport::give(NodeSpec spec) {
  const std::string &name = operation_.outputs[outputs_.size()];
  spec.name = operation_.name;
  spec.resultNames = {name.empty() ? freshName("unused") : name};
  outputs_.push_back(QC_TRY(state_.graph.addNode(std::move(spec))));
  return {};
}

Result<NodeSpec> NodeImport::giveAll(ValueIds values) {
  // A value's node is added again under the output's name, which an Identity would lose.
  auto specFor = [&](ValueId value) {
    const Node *node = graph().producer(value);
    return node && node->results.size() == 1 && node->bodies.empty()
               ? graph().specOf(*node)
               : NodeSpec{"Identity", {value}};
  };
  values.resize(std::min(values.size(), operation_.outputs.size()));
  for (size_t i = 0; i + 1 < values.size(); ++i)
    QC_TRY(give(specFor(values[i])));
  return specFor(values.back());
}

Status NodeImport::checkEverythingIsRead() const {
  if (std::optional<std::string> name = unreadAttribute())
    return unsupported("attribute ", quote(*name), " is not supported at opset ", opset());
  for (size_t position = 0; position < inputs_.size(); ++position)
    if (has(position) && !isRead_[position])
      return invalidInput("it takes no input ", position, " at opset ", opset());
  return {};
}

Result<int64_t> resolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    return invalidInput("axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Result<Ints> resolveAxes(Ints axes, int64_t rank) {
  std::set<int64_t> seen;
  for (int64_t &axis : axes) {
    axis = QC_TRY(resolveAxis(axis, rank));
    if (!seen.insert(axis).second)
      return invalidInput("axis ", axis, " is named twice");
  }
  return axes;
}

Ints axisRange(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

NodeSpec castSpec(ValueId x, ElemKind kind) {
  return {"Cast", {x}, {{"to", std::string(nameOf(kind))}}};
}

NodeSpec reshapeSpec(ValueId x, Shape shape) {
  return {"Reshape", {x}, {{"shape", std::move(shape)}}};
}

} // namespace qc::onnx
