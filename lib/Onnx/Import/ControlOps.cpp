// ONNX's If and Loop.
#include "Import/Scope.h"
#include "Import/Spelling.h"

namespace qc::onnx {
namespace {

/// Exporters write the end of int32 or int64 for a loop that only its condition ends.
constexpr int64_t endless = INT32_MAX;

/// The graph of one body of `node`, with all that the node's bodies read from outside.
class BodyImport {
public:
  BodyImport(Scope &outer, NodeImport &node)
      : outer_(outer), node_(node), scope_(outer.shared()),
        captures_(outer.state(), scope_.graph()), spell_(node, scope_.graph()) {}

  Scope &scope() { return scope_; }
  Spelling &spell() { return spell_; }
  Captures &captures() { return captures_; }

  Status captureAll() {
    for (const std::string &name : node_.operation().captures) {
      if (outer_.shared().stored.contains(name))
        continue;
      ValueId value = QC_TRY(outer_.valueOf(name));
      if (!outer_.state().isFixed(value))
        value = QC_TRY(outer_.operandOf(name));
      scope_.define(name, QC_TRY(captures_.bringIn(value)));
    }
    return {};
  }

  Result<std::shared_ptr<const Graph>> finish(const ValueIds &outputs) {
    QC_TRY(spell_.status());
    for (size_t i = 0; i < outputs.size(); ++i)
      QC_TRY(scope_.graph().addOutput(concat("output", i), outputs[i]));
    return std::make_shared<const Graph>(std::move(scope_.graph()));
  }

private:
  Scope &outer_;
  NodeImport &node_;
  Scope scope_;
  Captures captures_;
  Spelling spell_;
};

/// Adds the body's nodes to `scope`, and gives its outputs.
Result<ValueIds> addBody(Scope &scope, const Body &body, const NodeImport &node) {
  QC_TRY(scope.addOperations(QC_TRY(scope.plan(body, node.operation().captures))));
  ValueIds outputs;
  for (const Port &output : body.outputs)
    outputs.push_back(QC_TRY(scope.operandOf(output.name)));
  return outputs;
}

/// Adds the node under the names of the ONNX node and its outputs.
Result<ValueIds> addControl(NodeImport &node, NodeSpec spec, size_t resultCount) {
  spec.name = node.operation().name;
  spec.resultNames = node.operation().outputs;
  spec.resultNames.resize(resultCount);
  for (std::string &name : spec.resultNames)
    if (name.empty())
      name = node.state().names.fresh(node.stem() + "_unused");
  return node.graph().producer(QC_TRY(node.state().graph.addNode(std::move(spec))))->results;
}

std::optional<bool> truthOf(const Result<Tensor> &flag) {
  if (!flag || flag->size() != 1 || flag->kind() != ElemKind::Bool)
    return std::nullopt;
  return flag->values<bool>()[0];
}

ValueId asScalar(Spelling &s, ValueId x) { return s.shape(x).empty() ? x : s.reshape(x, {}); }

/// Outputs of these types, from a branch that fails when it is taken: it reads past a table's end.
ValueIds failingOutputs(Spelling &s, ValueId condition, const Types &types,
                        const std::string &reason) {
  ValueId past = s("Add", {s.cast(condition, ElemKind::Int64), s.size(1)});
  ValueId value = s.add({"Gather", {s.constant(Tensor::of<float>({1}, {0})), past}, {}, reason});
  ValueIds outputs;
  for (const Type &type : types)
    outputs.push_back(s.expand(s.cast(value, type.kind()), type.shape()));
  return outputs;
}

/// A model may have a branch for each kind of input, such as each sampling rate. One that is wrong
/// for the given shapes is an error only in a run that takes it.
Result<ValueIds> addBranches(Scope &scope, NodeImport &node,
                             const std::array<Subgraph, 2> &bodies) {
  Spelling s(node);
  ValueId condition = asScalar(s, node.input(0));
  QC_TRY(s.status());
  std::array<BodyImport, 2> branches = {{{scope, node}, {scope, node}}};
  std::vector<Result<ValueIds>> outputs;
  for (size_t i = 0; i < 2; ++i) {
    QC_TRY(branches[i].captureAll());
    outputs.push_back(addBody(branches[i].scope(), *bodies[i], node));
  }
  for (size_t i = 0; i < 2; ++i) {
    if (outputs[i])
      continue;
    if (!outputs[1 - i] || outputs[i].error().kind != ErrorKind::InvalidInput)
      return outputs[i].error();
    Types types;
    for (ValueId output : *outputs[1 - i])
      types.push_back(branches[1 - i].spell().type(output));
    QC_TRY(branches[1 - i].captures().bringIn(condition));
    outputs[i] = failingOutputs(
        branches[i].spell(), QC_TRY(branches[i].captures().bringIn(condition)), types,
        concat("a branch that does not fit these shapes: ", outputs[i].error().message));
  }
  NodeSpec spec{"If", branches[0].captures().operands()};
  spec.operands.insert(spec.operands.begin(), condition);
  for (size_t i = 0; i < 2; ++i)
    spec.bodies.push_back(QC_TRY(branches[i].finish(*outputs[i])));
  return addControl(node, std::move(spec), outputs[0]->size());
}

/// How a loop ends, apart from its condition. With neither member, it does not.
struct TripLimit {
  Shape trips;
  std::optional<ValueId> computed;
};

Result<TripLimit> readTripLimit(NodeImport &node, Spelling &s, bool stacks) {
  if (!node.has(0))
    return TripLimit();
  // What is stacked needs room, so then the limit must be known.
  Result<Numbers> known = stacks ? node.numbers(0) : node.state().evaluator.numbers(node.input(0));
  if (!known && !stacks)
    return TripLimit{{}, asScalar(s, node.input(0))};
  if (QC_TRY(known).size() != 1)
    return invalidInput("its trip count is ", node.type(0), ", not a scalar");
  const Dim &count = known->front().numerator;
  return count.isConstant() && count.value() >= endless ? TripLimit() : TripLimit{{count}};
}

/// Gives the number of the round.
Result<ValueId> addLoopInputs(BodyImport &inner, const Body &body, const Types &carried) {
  Spelling &s = inner.spell();
  auto defineScalar = [&](const Port &port, ValueId value) {
    bool isVector = port.type && port.type->rank() == 1;
    inner.scope().define(port.name, isVector ? s.reshape(value, {1}) : value);
  };
  ValueId round = s.input("round", Type(ElemKind::Int64, {}));
  for (size_t i = 0; i < carried.size(); ++i) {
    const std::string &name = body.inputs[i + 2].name;
    inner.scope().define(name, QC_TRY(inner.scope().graph().addInput(name, carried[i])));
  }
  defineScalar(body.inputs[0], round);
  defineScalar(body.inputs[1], s.constant(Tensor::scalar(true)));
  QC_TRY(inner.captureAll());
  return round;
}

} // namespace

Result<ValueIds> importIf(Scope &scope, NodeImport &node) {
  std::array<Subgraph, 2> bodies;
  bodies[0] = QC_TRY(node.require<Subgraph>("then_branch"));
  bodies[1] = QC_TRY(node.require<Subgraph>("else_branch"));
  std::optional<bool> holds = truthOf(node.state().evaluator.constant(node.input(0)));
  if (!holds) {
    Result<ValueIds> outputs = addBranches(scope, node, bodies);
    if (outputs)
      return outputs;
    // Branches that give different shapes can be served once it is known which is taken.
    Result<Tensor> needed = node.constant(0);
    holds = truthOf(needed);
    if (!holds && !needed && outputs.error().kind == ErrorKind::Unsupported)
      return unsupported(outputs.error().message, ", so ", needed.error().message);
    if (!holds)
      return outputs;
  }
  return addBody(scope, *bodies[*holds ? 0 : 1], node);
}

Result<ValueIds> importLoop(Scope &scope, NodeImport &node) {
  Subgraph body = QC_TRY(node.require<Subgraph>("body"));
  size_t carried = std::max<size_t>(node.operation().inputs.size(), 2) - 2;
  if (body->inputs.size() != carried + 2 || body->outputs.size() < carried + 1)
    return invalidInput("its body does not take and give the ", carried, " values that it carries");
  Spelling s(node);
  TripLimit limit = QC_TRY(readTripLimit(node, s, body->outputs.size() > carried + 1));
  bool startsSurely =
      !node.has(1) || truthOf(node.state().evaluator.constant(node.input(1))) == true;
  NodeSpec spec{"Loop",
                {startsSurely ? s.constant(Tensor::scalar(true)) : asScalar(s, node.input(1))},
                {{"carried", static_cast<int64_t>(carried)}, {"trips", limit.trips}}};
  Types types;
  for (size_t position = 2; position < carried + 2; ++position) {
    if (!node.has(position))
      return invalidInput("input ", position, " is missing");
    spec.operands.push_back(node.input(position));
    types.push_back(node.type(position));
  }
  QC_TRY(s.status());

  BodyImport inner(scope, node);
  Spelling &inside = inner.spell();
  ValueId round = QC_TRY(addLoopInputs(inner, *body, types));
  ValueIds outputs = QC_TRY(addBody(inner.scope(), *body, node));
  bool goesOnSurely =
      !node.has(1) || truthOf(inner.scope().state().evaluator.constant(outputs[0])) == true;
  outputs[0] = goesOnSurely ? inside.constant(Tensor::scalar(true)) : asScalar(inside, outputs[0]);
  if (limit.computed) {
    spec.operands[0] = s("And", {spec.operands[0], s("Less", {s.size(0), *limit.computed})});
    ValueId next = inside("Add", {round, inside.size(1)});
    ValueId count = QC_TRY(inner.captures().bringIn(*limit.computed));
    outputs[0] = inside("And", {outputs[0], inside("Less", {next, count})});
  }
  if (!startsSurely || !goesOnSurely)
    spec.attributes["count_name"] = node.state().names.fresh("?rounds of " + node.stem());
  QC_TRY(s.status());
  std::ranges::copy(inner.captures().operands(), std::back_inserter(spec.operands));
  spec.bodies = {QC_TRY(inner.finish(outputs))};
  return addControl(node, std::move(spec), outputs.size() - 1);
}

} // namespace qc::onnx
