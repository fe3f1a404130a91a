// ONNX's If and Loop.
#include "Import/Scope.h"
#include "Import/Spelling.h"

namespace qc::onnx {
namespace {

/// Exporters write the end of int32 or int64 for a loop that only its condition ends.
constexpr int64_t endless = INT32_MAX;
/// For all of a model's loops together.
constexpr int64_t maxUnrolledValues = 100'000;
/// Each unrolling counts as this many more, since their number doubles with each level of nesting.
constexpr int64_t valuesPerUnrolling = 100;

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

/// The body's inputs: the number of the round, that it goes on, and what it carries.
void defineInputs(Scope &scope, Spelling &s, const Body &body, ValueId round,
                  const ValueIds &carried) {
  ValueIds scalars = {round, s.constant(Tensor::scalar(true))};
  for (size_t i = 0; i < scalars.size(); ++i) {
    const Port &port = body.inputs[i];
    bool isVector = port.type && port.type->rank() == 1;
    scope.define(port.name, isVector ? s.reshape(scalars[i], {1}) : scalars[i]);
  }
  for (size_t i = 0; i < carried.size(); ++i)
    scope.define(body.inputs[i + 2].name, carried[i]);
}

bool surelyHolds(ImportState &state, ValueId flag) {
  return truthOf(state.evaluator.constant(flag)).value_or(false);
}

Result<ValueIds> addLoop(Scope &scope, NodeImport &node, const Body &body,
                         const ValueIds &carried) {
  Spelling s(node);
  TripLimit limit = QC_TRY(readTripLimit(node, s, body.outputs.size() > carried.size() + 1));
  BodyImport inner(scope, node);
  Spelling &inside = inner.spell();
  ValueId round = inside.input("round", Type(ElemKind::Int64, {}));
  ValueIds inputs;
  for (ValueId value : carried)
    inputs.push_back(
        QC_TRY(inner.scope().graph().addInput(body.inputs[inputs.size() + 2].name, s.type(value))));
  defineInputs(inner.scope(), inside, body, round, inputs);
  QC_TRY(inner.captureAll());
  ValueIds outputs = QC_TRY(addBody(inner.scope(), body, node));

  // With no condition at the start, the body's does not count either.
  bool startsSurely = !node.has(1) || surelyHolds(node.state(), node.input(1));
  bool goesOnSurely = !node.has(1) || surelyHolds(inner.scope().state(), outputs[0]);
  ValueId starts = startsSurely ? s.constant(Tensor::scalar(true)) : asScalar(s, node.input(1));
  outputs[0] = goesOnSurely ? inside.constant(Tensor::scalar(true)) : asScalar(inside, outputs[0]);
  if (limit.computed) {
    starts = s("And", {starts, s("Less", {s.size(0), *limit.computed})});
    ValueId next = inside("Add", {round, inside.size(1)});
    ValueId count = QC_TRY(inner.captures().bringIn(*limit.computed));
    outputs[0] = inside("And", {outputs[0], inside("Less", {next, count})});
  }
  QC_TRY(s.status());
  NodeSpec spec{"Loop", {starts}, {{"carried", std::ssize(carried)}, {"trips", limit.trips}}};
  if (!startsSurely || !goesOnSurely)
    spec.attributes["count_name"] = node.state().names.fresh("?rounds of " + node.stem());
  for (const ValueIds &more : {carried, inner.captures().operands()})
    spec.operands.insert(spec.operands.end(), more.begin(), more.end());
  spec.bodies = {QC_TRY(inner.finish(outputs))};
  return addControl(node, std::move(spec), outputs.size() - 1);
}

/// For a loop whose shapes change from round to round, or follow from the round's number.
Result<ValueIds> unroll(Scope &scope, NodeImport &node, const Body &body, ValueIds carried) {
  Ints count = node.has(0) ? QC_TRY(node.integers(0)) : Ints{endless};
  std::optional<bool> goesOn = node.has(1) ? truthOf(node.constant(1)) : true;
  Spelling s(node);
  std::vector<ValueIds> stacks(body.outputs.size() - 1 - carried.size());
  int64_t &spent = scope.shared().unrolledValues;
  spent += valuesPerUnrolling;
  for (int64_t round = 0; count.size() != 1 || (round < count[0] && goesOn != false); ++round) {
    if (count.size() != 1 || !goesOn || spent > maxUnrolledValues)
      return unsupported("its rounds are not known, or are too many");
    int64_t offset = spent - std::ssize(node.graph().values());
    defineInputs(scope, s, body, s.constant(Tensor::scalar(round)), carried);
    ValueIds outputs = QC_TRY(addBody(scope, body, node));
    if (node.has(1))
      goesOn = truthOf(node.state().assuming.constant(outputs[0]));
    std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
    for (size_t i = 0; i < stacks.size(); ++i) {
      ValueId part = outputs[1 + carried.size() + i];
      Shape shape = s.shape(part);
      shape.insert(shape.begin(), 1);
      stacks[i].push_back(s.reshape(part, shape));
    }
    spent = std::max(spent, offset + std::ssize(node.graph().values()));
  }
  for (const ValueIds &parts : stacks)
    carried.push_back(s.concat(parts, 0));
  QC_TRY(s.status());
  return carried;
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
    bool isOwnFault = outputs.error().message.starts_with(describe(node.operation()));
    if (!needed && isOwnFault && outputs.error().kind == ErrorKind::Unsupported)
      return unsupported(outputs.error().message, ", so ", needed.error().message);
    if (!holds)
      return outputs;
  }
  return addBody(scope, *bodies[*holds ? 0 : 1], node);
}

Result<ValueIds> importLoop(Scope &scope, NodeImport &node) {
  Subgraph body = QC_TRY(node.require<Subgraph>("body"));
  ValueIds carried;
  for (size_t position = 2; position < node.operation().inputs.size(); ++position) {
    if (!node.has(position))
      return invalidInput("input ", position, " is missing");
    carried.push_back(node.input(position));
  }
  if (body->inputs.size() != carried.size() + 2 || body->outputs.size() < carried.size() + 1)
    return invalidInput("its body does not take and give the ", carried.size(),
                        " values that it carries");
  Result<ValueIds> outputs = addLoop(scope, node, *body, carried);
  if (outputs || outputs.error().kind != ErrorKind::Unsupported)
    return outputs;
  Result<ValueIds> unrolled = unroll(scope, node, *body, carried);
  return unrolled ? unrolled : outputs;
}

} // namespace qc::onnx
