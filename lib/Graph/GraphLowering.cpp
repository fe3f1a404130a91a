#include "GraphLowering.h"

#include "RoughFunctions.h"

namespace qc {
namespace {

/// The bodies of a node that is passed over have nothing to show to an observer.
void forgetBodies(const Node &node, std::unordered_map<std::string, size_t> &observed) {
  for (const std::shared_ptr<const Graph> &body : node.bodies) {
    for (const Value &value : body->values())
      observed.erase(value.name);
    for (const Node &inner : body->nodes())
      forgetBodies(inner, observed);
  }
}

} // namespace

Expr recode(const Expr &code, const Type &from, const Type &to) {
  if (from.kind() == to.kind())
    return code;
  return cast(to.kind(),
              cast(ElemKind::Int32, code) + (lowestOf(to.kind()) - lowestOf(from.kind())));
}

GraphLowering::GraphLowering(const LoweringOptions &options) : options_(options) {
  for (size_t position = 0; position < options.observed.size(); ++position)
    observedPositions_.emplace(options.observed[position], position);
}

Stored GraphLowering::allocate(const std::string &name, BufferRole role, const Type &type) {
  Type stored = type;
  if (options_.prefersUnsignedCodes && type.isQuantized() && type.kind() == ElemKind::Int8) {
    Quantization shifted = type.quantization();
    shifted.storage = ElemKind::UInt8;
    for (int32_t &offset : shifted.offsets)
      offset -= lowestOf(ElemKind::Int8);
    stored = Type(shifted, type.shape());
  }
  return {program().addBuffer(name, role, stored.kind(), stored.shape()), stored};
}

void GraphLowering::copy(const Stored &from, const Stored &to) {
  add(copyKernel(program(), from.buffer, to.buffer,
                 [&](const Expr &value) { return recode(value, from.type, to.type); }));
}

Stored GraphLowering::placeOf(const Graph &graph, Places &places, ValueId id) {
  const Value &value = graph.value(id);
  std::optional<Stored> &place = places[indexOf(id)];
  if (!place)
    place = value.constant ? Stored{program().addConstant(value.name, *value.constant), value.type}
                           : allocate(value.name, BufferRole::Temporary, value.type);
  return *place;
}

void GraphLowering::observe(const std::string &name, const Stored &stored) {
  auto wanted = observedPositions_.find(name);
  if (wanted == observedPositions_.end() || stored.type.kind() != ElemKind::Float32)
    return;
  // An observer is called after a buffer's last writer, and only a temporary's is sure to be its
  // end.
  Stored shown = stored;
  if (program().buffer(stored.buffer).role != BufferRole::Temporary) {
    shown = allocate(name, BufferRole::Temporary, stored.type);
    copy(stored, shown);
  }
  program().observed.push_back({wanted->second, shown.buffer});
}

void GraphLowering::lowerNode(const Graph &graph, const Node &node, Places &places) {
  auto placesOf = [&](const ValueIds &ids) {
    std::vector<Stored> found;
    for (ValueId id : ids)
      found.push_back(placeOf(graph, places, id));
    return found;
  };
  std::vector<Stored> operands = placesOf(node.operands);
  std::vector<Stored> results = placesOf(node.results);
  NodeLowering lowering(*this, node, graph.describe(node), std::move(operands), results);
  size_t firstKernel = program().kernels.size();
  auto isEmpty = [](const Stored &result) { return elementCount(result.type.shape()) == 0; };
  if (!std::ranges::all_of(results, isEmpty) && !lowerRoughly(graph, lowering))
    node.op->lower(lowering);
  else
    forgetBodies(node, observedPositions_);
  for (Kernel &kernel : std::span(program().kernels).subspan(firstKernel))
    if (kernel.name.empty() && std::holds_alternative<Control>(kernel.form))
      kernel.name = graph.describe(node);
  for (size_t i = 0; i < results.size(); ++i) {
    for (const Dim &dim : results[i].type.shape()) {
      if (dim.bounds().highest == DimRange::unbounded)
        fail(unsupported(graph.describe(node), ": the size ", quote(concat(dim)),
                         " has no upper bound"));
      else if (!dim.isNonNegative())
        lowering.require(lessEqual(0, dim), "its input is too small");
    }
    observe(graph.value(node.results[i]).name, results[i]);
  }
}

void GraphLowering::lowerNodes(const Graph &graph, Places &places) {
  for (ValueId input : graph.inputs())
    if (places[indexOf(input)])
      observe(graph.value(input).name, *places[indexOf(input)]);
  auto isAvailable = [&](ValueId id) { return places[indexOf(id)] || graph.constant(id); };
  for (const Node &node : graph.nodes())
    if (!firstError_ && std::ranges::all_of(node.operands, isAvailable))
      lowerNode(graph, node, places);
}

std::vector<Stored> GraphLowering::lowerBody(const Graph &body, std::span<const Stored> inputs) {
  Places places(body.values().size());
  for (size_t i = 0; i < inputs.size(); ++i)
    places[indexOf(body.inputs()[i])] = inputs[i];
  lowerNodes(body, places);
  std::vector<Stored> outputs;
  for (const Output &output : body.outputs())
    outputs.push_back(placeOf(body, places, output.value));
  return outputs;
}

void GraphLowering::fail(Error error) {
  if (!firstError_)
    firstError_ = std::move(error);
}

Result<Program> GraphLowering::finish() {
  if (firstError_)
    return *firstError_;
  std::vector<bool> isFound(options_.observed.size());
  for (const Observed &observed : program().observed)
    isFound[observed.position] = true;
  for (size_t position = 0; position < isFound.size(); ++position)
    if (!isFound[position] && observedPositions_.contains(options_.observed[position]))
      return invalidInput(quote(options_.observed[position]),
                          " is not a float32 input or result, so it cannot be observed");
  return std::move(program());
}

} // namespace qc
