// LSTM, GRU and RNN: one product over all steps, then a loop with the recurrent product.
#include "Import/Spelling.h"

namespace qc::onnx {
namespace {

enum Input : size_t { X, W, R, B, Lengths, InitialHidden, InitialCell, Peepholes };

struct Activation {
  std::string op;
  std::optional<float> alpha, beta; ///< Present where the function has them.
};

/// What the node's attributes and shapes say.
struct Layer {
  std::string op;
  int64_t gates, directions, hidden;
  bool isReversed, isBatchFirst, couplesGates, resetsAfterProduct;
  std::optional<float> clip;
  std::vector<Activation> activations; ///< Those of each direction in turn.
  Dim steps, batch;

  size_t stateCount() const { return op == "LSTM" ? 2 : 1; }
  size_t activationCount() const { return op == "LSTM" ? 3 : op == "GRU" ? 2 : 1; }
};

/// What one direction reads in every step.
struct Operands {
  ValueId projected; ///< The inputs times their weights: [steps, batch, gates * hidden].
  ValueId weights;
  std::optional<ValueId> bias, peepholes, lengths;
};

Result<std::vector<Activation>> readActivations(NodeImport &node, const Layer &layer) {
  static const std::vector<Activation> functions = {{"Relu"},
                                                    {"Tanh"},
                                                    {"Sigmoid"},
                                                    {"Softsign"},
                                                    {"Softplus"},
                                                    {"Elu", 1},
                                                    {"Affine", 1, 0},
                                                    {"LeakyRelu", 0.01F},
                                                    {"ThresholdedRelu", 1},
                                                    {"ScaledTanh", 1, 1},
                                                    {"HardSigmoid", 0.2F, 0.5F}};
  size_t count = layer.directions * layer.activationCount();
  Texts names = node.find<Texts>("activations").value_or(Texts());
  for (size_t i = 0, missing = names.empty() ? count : 0; i < missing; ++i)
    names.emplace_back(layer.op != "RNN" && i % layer.activationCount() == 0 ? "Sigmoid" : "Tanh");
  if (names.size() < count)
    return invalidInput("it has ", names.size(), " activations, not ", count);

  Floats alphas = node.find<Floats>("activation_alpha").value_or(Floats());
  Floats betas = node.find<Floats>("activation_beta").value_or(Floats());
  auto takeNext = [](Floats &given, std::optional<float> &parameter) {
    if (parameter && !given.empty()) {
      parameter = given.front();
      given.erase(given.begin());
    }
  };
  auto folded = [](char letter) { return letter | ' '; };
  std::vector<Activation> activations;
  for (const std::string &name : std::span(names).first(count)) {
    auto function = std::ranges::find_if(functions, [&](const Activation &known) {
      return std::ranges::equal(known.op, name, {}, folded, folded);
    });
    if (function == functions.end())
      return unsupported("activation ", quote(name), " is not supported");
    activations.push_back(*function);
    takeNext(alphas, activations.back().alpha);
    takeNext(betas, activations.back().beta);
  }
  return activations;
}

Status checkShapes(NodeImport &node, const Layer &layer) {
  Dim rows = Dim(layer.gates) * layer.hidden;
  Shape state = layer.isBatchFirst ? Shape{layer.batch, layer.directions, layer.hidden}
                                   : Shape{layer.directions, layer.batch, layer.hidden};
  std::vector<Shape> wanted = {node.shape(X),
                               {layer.directions, rows, node.shape(X)[2]},
                               {layer.directions, rows, layer.hidden},
                               {layer.directions, rows * 2},
                               {layer.batch},
                               state};
  if (layer.op == "LSTM")
    wanted.insert(wanted.end(), {state, {layer.directions, Dim(layer.hidden) * 3}});
  for (size_t position = 0; position < wanted.size(); ++position)
    if (node.has(position) && !std::ranges::equal(node.shape(position), wanted[position], mayEqual))
      return invalidInput(quote(node.operation().inputs[position]), " has shape ",
                          toString(node.shape(position)), ", not ", toString(wanted[position]));
  return {};
}

Result<Layer> readLayer(NodeImport &node) {
  if (node.type(X).rank() != 3 || node.type(R).rank() != 3 || !node.shape(R)[2].isConstant())
    return invalidInput("its input ", node.type(X), " and recurrent weights ", node.type(R),
                        " need three axes each, and a fixed hidden size");
  std::string direction = QC_TRY(node.choice("direction", {"forward", "reverse", "bidirectional"}));
  bool isBatchFirst = node.integer("layout", 0) != 0;
  Layer layer{.op = node.op(),
              .gates = node.op() == "LSTM"  ? 4
                       : node.op() == "GRU" ? 3
                                            : 1,
              .directions = direction == "bidirectional" ? 2 : 1,
              .hidden = node.integer("hidden_size", node.shape(R)[2].value()),
              .isReversed = direction == "reverse",
              .isBatchFirst = isBatchFirst,
              .couplesGates = node.op() == "LSTM" && node.integer("input_forget", 0) != 0,
              .resetsAfterProduct =
                  node.op() == "GRU" && node.integer("linear_before_reset", 0) != 0,
              .clip = node.find<float>("clip"),
              .steps = node.shape(X)[isBatchFirst],
              .batch = node.shape(X)[!isBatchFirst]};
  layer.activations = QC_TRY(readActivations(node, layer));
  QC_TRY(checkShapes(node, layer));
  return layer;
}

/// One step of one direction.
class Cell {
public:
  Cell(Spelling &spelling, const Layer &layer, int64_t direction, const Operands &operands)
      : s_(spelling), layer_(layer), direction_(direction), operands_(operands) {}

  /// The next state, then the step's output.
  ValueIds step(ValueId time, const ValueIds &state) {
    ValueId x = layer_.steps == 1
                    ? s_.reshape(operands_.projected, {layer_.batch, layer_.gates * layer_.hidden})
                    : s_("Gather", {operands_.projected, time});
    ValueIds next = layer_.op == "LSTM"  ? lstm(x, state[0], state[1])
                    : layer_.op == "GRU" ? ValueIds{gru(x, state[0])}
                                         : ValueIds{gate(0, add(x, product(state[0], 0, 1)))};
    next.push_back(next[0]);
    if (!operands_.lengths)
      return next;
    ValueId isWithin = s_("Less", {time, *operands_.lengths});
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = s_("Where", {isWithin, next[i], i < state.size() ? state[i] : s_.scalar(0)});
    return next;
  }

private:
  ValueId add(ValueId a, ValueId b) { return s_("Add", {a, b}); }
  ValueId mul(ValueId a, ValueId b) { return s_("Mul", {a, b}); }
  ValueId complement(ValueId x) { return s_("Sub", {s_.scalar(1), x}); }
  ValueId part(ValueId x, size_t axis, int64_t first, int64_t count = 1) {
    return s_.slice(x, axis, first * layer_.hidden, count * layer_.hidden);
  }

  /// `hidden` times the recurrent weights of some gates.
  ValueId product(ValueId hidden, int64_t first, int64_t count) {
    ValueIds factors = {hidden, part(operands_.weights, 0, first, count)};
    if (operands_.bias)
      factors.push_back(part(*operands_.bias, 0, first, count));
    return s_("FullyConnected", factors);
  }

  ValueId activate(size_t which, ValueId x) {
    const auto &[op, alpha, beta] =
        layer_.activations[direction_ * layer_.activationCount() + which];
    if (op == "Affine")
      return add(mul(x, s_.scalar(*alpha)), s_.scalar(*beta));
    if (op == "ScaledTanh")
      return mul(s_("Tanh", {mul(x, s_.scalar(*beta))}), s_.scalar(*alpha));
    if (op == "ThresholdedRelu")
      return s_("Where", {s_("Greater", {x, s_.scalar(*alpha)}), x, s_.scalar(0)});
    Attributes attributes;
    if (alpha)
      attributes["alpha"] = *alpha;
    if (beta)
      attributes["beta"] = *beta;
    return s_(op, {x}, attributes);
  }

  ValueId gate(size_t activation, ValueId x) {
    return activate(activation,
                    layer_.clip ? s_("Clip", {x}, {{"min", -*layer_.clip}, {"max", *layer_.clip}})
                                : x);
  }

  /// The gates lie in the order input, output, forget, cell.
  ValueIds lstm(ValueId x, ValueId hidden, ValueId cell) {
    ValueId sums = add(x, product(hidden, 0, 4));
    auto peeping = [&](int64_t which, ValueId seen) {
      ValueId sum = part(sums, 1, which);
      return gate(0, operands_.peepholes ? add(sum, mul(part(*operands_.peepholes, 0, which), seen))
                                         : sum);
    };
    ValueId input = peeping(0, cell);
    ValueId kept = mul(layer_.couplesGates ? complement(input) : peeping(2, cell), cell);
    ValueId next = add(kept, mul(input, gate(1, part(sums, 1, 3))));
    ValueId output = peeping(1, next);
    return {mul(output, activate(2, next)), next};
  }

  /// The gates lie in the order update, reset, hidden.
  ValueId gru(ValueId x, ValueId hidden) {
    ValueId recurrent = product(hidden, 0, layer_.resetsAfterProduct ? 3 : 2);
    ValueId inputPart = part(x, 1, 0, 2);
    ValueId gates = gate(0, add(inputPart, part(recurrent, 1, 0, 2)));
    ValueId update = part(gates, 1, 0);
    ValueId reset = part(gates, 1, 1);
    ValueId memory = layer_.resetsAfterProduct ? mul(reset, part(recurrent, 1, 2))
                                               : product(mul(reset, hidden), 2, 1);
    ValueId candidate = gate(1, add(part(x, 1, 2), memory));
    ValueId kept = mul(update, hidden);
    return add(mul(complement(update), candidate), kept);
  }

  Spelling &s_;
  const Layer &layer_;
  int64_t direction_;
  const Operands &operands_;
};

class Recurrence {
public:
  Recurrence(NodeImport &node, const Layer &layer)
      : node_(node), layer_(layer), s_(node), stacks_(!node.operation().outputs.front().empty()) {}

  Result<NodeSpec> run() {
    ValueId x = layer_.isBatchFirst ? s_.transpose(node_.input(X), {1, 0, 2}) : node_.input(X);
    std::vector<ValueIds> parts(1 + layer_.stateCount());
    for (int64_t direction = 0; direction < layer_.directions; ++direction) {
      Operands operands = operandsOf(x, direction);
      ValueIds state = initialState(direction);
      QC_TRY(s_.status());
      ValueIds results = layer_.steps == 1
                             ? Cell(s_, layer_, direction, operands).step(s_.size(0), state)
                             : QC_TRY(loop(direction, operands, state));
      // Where the steps are not wanted, any value holds their place.
      parts[0].push_back(
          stacks_ ? s_.reshape(results.back(), {layer_.steps, 1, layer_.batch, layer_.hidden})
                  : s_.reshape(results[0], {1, 1, layer_.batch, layer_.hidden}));
      for (size_t i = 0; i < state.size(); ++i)
        parts[i + 1].push_back(s_.reshape(results[i], {1, layer_.batch, layer_.hidden}));
    }
    ValueIds outputs;
    for (size_t i = 0; i < parts.size(); ++i) {
      ValueId joined = s_.concat(parts[i], i == 0 ? 1 : 0);
      outputs.push_back(layer_.isBatchFirst
                            ? s_.transpose(joined, i == 0 ? Ints{2, 0, 1, 3} : Ints{1, 0, 2})
                            : joined);
    }
    return s_.finish(outputs);
  }

private:
  ValueId ofDirection(size_t position, int64_t direction, size_t axis = 0) {
    Shape shape = node_.shape(position);
    shape.erase(shape.begin() + axis);
    return s_.reshape(s_.slice(node_.input(position), axis, direction, 1), shape);
  }

  Operands operandsOf(ValueId x, int64_t direction) {
    ValueIds factors = {x, ofDirection(W, direction)};
    Operands operands{.weights = ofDirection(R, direction)};
    if (node_.has(B)) {
      int64_t rows = layer_.gates * layer_.hidden;
      ValueId biases = ofDirection(B, direction);
      factors.push_back(s_.slice(biases, 0, 0, rows));
      operands.bias = s_.slice(biases, 0, rows, rows);
    }
    operands.projected = s_("FullyConnected", factors);
    if (layer_.op == "LSTM" && node_.has(Peepholes))
      operands.peepholes = ofDirection(Peepholes, direction);
    if (node_.has(Lengths))
      operands.lengths =
          s_.reshape(s_.cast(node_.input(Lengths), ElemKind::Int64), {layer_.batch, 1});
    return operands;
  }

  ValueIds initialState(int64_t direction) {
    Shape shape = {layer_.batch, layer_.hidden};
    ValueIds state;
    for (size_t position = InitialHidden; state.size() < layer_.stateCount(); ++position) {
      ValueId value = node_.has(position) ? ofDirection(position, direction, layer_.isBatchFirst)
                                          : s_.scalar(0);
      state.push_back(s_.shape(value) == shape ? value : s_.expand(value, shape));
    }
    return state;
  }

  /// The last state, then the output of every step if that is wanted.
  Result<ValueIds> loop(int64_t direction, Operands operands, const ValueIds &state) {
    bool isReversed = layer_.isReversed || direction == 1;
    auto body = std::make_shared<Graph>();
    Spelling inside(node_, *body);
    ValueId round = inside.input("round", Type(ElemKind::Int64, {}));
    ValueIds carried;
    for (ValueId initial : state)
      carried.push_back(inside.input(carried.empty() ? "hidden" : "cell", s_.type(initial)));
    Captures captures(node_.state(), *body);
    for (ValueId *value : {&operands.projected, &operands.weights})
      *value = QC_TRY(captures.bringIn(*value));
    for (std::optional<ValueId> *value : {&operands.bias, &operands.peepholes, &operands.lengths})
      if (*value)
        *value = QC_TRY(captures.bringIn(**value));

    ValueId time = isReversed ? inside("Sub", {inside.size(layer_.steps - 1), round}) : round;
    ValueIds outputs = Cell(inside, layer_, direction, operands).step(time, carried);
    outputs.resize(state.size() + stacks_);
    QC_TRY(inside.status());
    QC_TRY(body->addOutput("goes on", inside.constant(Tensor::scalar(true))));
    NodeSpec spec{.op = "Loop",
                  .operands = {s_.constant(Tensor::scalar(true))},
                  .attributes = {{"carried", std::ssize(state)}, {"trips", Shape{layer_.steps}}},
                  .resultNames = Texts(outputs.size()),
                  .bodies = {body}};
    for (size_t i = 0; i < outputs.size(); ++i)
      QC_TRY(body->addOutput(concat("output", i), outputs[i]));
    for (const ValueIds &more : {state, captures.operands()})
      spec.operands.insert(spec.operands.end(), more.begin(), more.end());

    ValueId first = s_.add(std::move(spec));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = s_.result(first, i);
    if (isReversed && stacks_ && layer_.steps != 0)
      outputs.back() = s_.slice(outputs.back(), 0, layer_.steps - 1, layer_.steps, -1);
    return outputs;
  }

  NodeImport &node_;
  const Layer &layer_;
  Spelling s_;
  bool stacks_;
};

Result<NodeSpec> recurrent(NodeImport &node) {
  Layer layer = QC_TRY(readLayer(node));
  return Recurrence(node, layer).run();
}

} // namespace

ImportRules recurrentRules() {
  return {{"GRU", 3, recurrent}, {"LSTM", 3, recurrent}, {"RNN", 3, recurrent}};
}

} // namespace qc::onnx
