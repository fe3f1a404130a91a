// Branches and loops. A body gets what it needs from the graph around it as operands of the node.
#include "Ops/Ops.h"

namespace qc {
namespace {

const Type flagType(ElemKind::Bool, {});

Types outputTypes(const Graph &body) {
  Types types;
  for (const Output &output : body.outputs())
    types.push_back(body.type(output.value));
  return types;
}

/// Free dimensions get the benefit of the doubt, and are compared in each run.
Status checkFits(std::string_view what, const Types &given, const Types &wanted) {
  if (given.size() != wanted.size())
    return invalidInput(what, ": expected ", wanted.size(), ", got ", given.size());
  for (size_t i = 0; i < given.size(); ++i)
    if (given[i].withShape(wanted[i].shape()) != wanted[i] ||
        !std::ranges::equal(given[i].shape(), wanted[i].shape(), mayEqual))
      return unsupported(what, ": number ", i, " is ", given[i], ", not ", wanted[i]);
  return {};
}

Status checkBodies(const NodeSignature &node, size_t count, const Types &inputs) {
  if (node.bodies.size() != count || std::ranges::count(node.bodies, nullptr) != 0)
    return invalidInput("it needs ", count, count == 1 ? " body" : " bodies");
  if (node.operands[0] != flagType)
    return invalidInput("its condition is ", node.operands[0], ", not ", flagType);
  for (const std::shared_ptr<const Graph> &body : node.bodies) {
    Types declared;
    for (ValueId input : body->inputs())
      declared.push_back(body->type(input));
    if (declared != inputs)
      return invalidInput("a body takes ", join(declared), ", not ", join(inputs));
    if (body->outputs().empty() || std::ranges::any_of(outputTypes(*body), &Type::isQuantized))
      return invalidInput("a body needs outputs, and none can be quantized");
  }
  return {};
}

void assign(NodeLowering &node, const Stored &from, const Stored &to) {
  for (int axis = 0; axis < to.type.rank(); ++axis)
    node.requireEqual(from.type.dim(axis), to.type.dim(axis));
  node.graph().copy(from, to);
}

Stored asVariable(NodeLowering &node, const Stored &result) {
  node.program().buffer(result.buffer).role = BufferRole::Variable;
  return result;
}

Result<Types> inferIf(const NodeSignature &node) {
  QC_TRY(checkBodies(node, 2, dropFront(node.operands, 1)));
  Types results = outputTypes(*node.bodies[0]);
  QC_TRY(checkFits("the second body's outputs", outputTypes(*node.bodies[1]), results));
  return results;
}

void lowerIf(NodeLowering &node) {
  auto run = [&](size_t body) {
    std::vector<Stored> outputs =
        node.graph().lowerBody(*node.node().bodies[body], dropFront(node.operands(), 1));
    for (size_t i = 0; i < outputs.size(); ++i)
      assign(node, outputs[i], asVariable(node, node.result(i)));
  };
  node.graph().branch(node.read(0, {}), [&] { run(0); }, [&] { run(1); });
}

bool isAlwaysTrue(const Tensor *flag) { return flag && flag->values<bool>()[0]; }

Result<Types> inferLoop(const NodeSignature &node) {
  QC_TRY(checkBodies(node, 1, joined({Type(ElemKind::Int64, {})}, dropFront(node.operands, 1))));
  const Graph &body = *node.bodies[0];
  Types outputs = outputTypes(body);
  int64_t carried = node.attributes.integer("carried");
  const Shape &trips = node.attributes.shape("trips");
  if (carried < 0 || carried >= std::ssize(node.operands) || carried >= std::ssize(outputs) ||
      outputs.size() < 2 || trips.size() > 1)
    return invalidInput("its operands, its body's outputs and its attributes do not agree");
  Types state(node.operands.begin(), node.operands.begin() + 1 + carried);
  QC_TRY(
      checkFits("what the body carries", {outputs.begin(), outputs.begin() + 1 + carried}, state));

  Types results = dropFront(state, 1);
  Types scans = dropFront(outputs, 1 + carried);
  if (scans.empty())
    return results;
  if (trips.empty())
    return unsupported("it stacks a result from each round, but has no bound on their number");
  Dim length = max(trips[0], 0);
  if (const std::string &name = node.attributes.text("count_name"); !name.empty())
    length = Dim::symbol(name, {0, length.bounds().highest});
  else if (!isAlwaysTrue(node.constants[0]) ||
           !isAlwaysTrue(body.constant(body.outputs()[0].value)))
    return invalidInput("it may stop early, so the length of what it stacks needs a count_name");
  for (const Type &scan : scans)
    results.push_back(scan.withShape(joined({length}, scan.shape())));
  return results;
}

void lowerLoop(NodeLowering &node) {
  GraphLowering &graph = node.graph();
  auto carried = static_cast<size_t>(node.attributes().integer("carried"));
  std::vector<Stored> state = {graph.allocate("goes on", BufferRole::Variable, flagType)};
  for (size_t i = 0; i < carried; ++i)
    state.push_back(asVariable(node, node.result(i)));
  // Without its flag the loop depends on sizes alone, so a device need not be asked in each round.
  const Graph &body = *node.node().bodies[0];
  Expr starts = node.read(0, {});
  bool neverStops = starts == Expr::number(ElemKind::Bool, 1) &&
                    isAlwaysTrue(body.constant(body.outputs()[0].value));
  size_t firstKept = neverStops ? 1 : 0;
  for (size_t i = firstKept; i < state.size(); ++i)
    assign(node, node.operand(i), state[i]);

  const Shape &trips = node.attributes().shape("trips");
  Dim limit = trips.empty() ? Dim(DimRange::unbounded) : trips[0];
  Expr rounds = graph.repeat(
      limit, neverStops ? starts : node.program().load(state[0].buffer, {}),
      [&](const Expr &round) {
        Stored counter = graph.allocate("round", BufferRole::Temporary, Type(ElemKind::Int64, {}));
        node.add({.stores = {{counter.buffer, {}, round}}});
        std::vector<Stored> outputs =
            graph.lowerBody(body, joined(joined({counter}, dropFront(state, 1)),
                                         dropFront(node.operands(), state.size())));
        for (size_t i = state.size(); i < outputs.size(); ++i) {
          Exprs index = axesOver(outputs[i].type.shape());
          node.add({.extents = outputs[i].type.shape(),
                    .stores = {{asVariable(node, node.result(i - 1)).buffer, joined({round}, index),
                                node.program().load(outputs[i].buffer, index)}}});
        }
        // An output may be another variable of the state, so all are read before any is written.
        std::vector<Stored> next;
        for (size_t i = firstKept; i < state.size(); ++i) {
          next.push_back(graph.allocate("next", BufferRole::Temporary, state[i].type));
          assign(node, outputs[i], next.back());
        }
        for (size_t i = firstKept; i < state.size(); ++i)
          graph.copy(next[i - firstKept], state[i]);
      });
  if (node.node().results.size() > carried && !node.attributes().text("count_name").empty())
    graph.setSize(node.resultShape(carried)[0], rounds);
}

} // namespace

OpDefs controlOps() {
  return {
      {"If",
       "the outputs of the first body if operand 0 holds, else the second's; both take the other "
       "operands",
       1,
       OpDef::anyCount,
       {},
       QuantRule::Never,
       inferIf,
       lowerIf},
      {"Loop",
       "runs a body (round, carried..., others...) -> (goes on, carried..., stacked...) while "
       "operand 0 and then its first output hold, at most `trips` times",
       1,
       OpDef::anyCount,
       {{"carried", 0}, {"trips", Shape()}, {"count_name", ""}},
       QuantRule::Never,
       inferLoop,
       lowerLoop},
  };
}

} // namespace qc
