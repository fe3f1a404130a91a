#include "RandomGraph.h"

#include <cmath>
#include <numeric>

namespace qc::test {
namespace {

using enum ElemKind;

constexpr int64_t maxElements = 30'000;

/// Nodes are proposed freely. The graph refuses those that do not fit their operands.
class Generator {
public:
  Generator(uint64_t seed, bool isQuantized) : random_(seed), isQuantized_(isQuantized) {}

  RandomGraph generate() {
    Extents extents = {random_.pick({1, 1, 2}), channels()};
    for (int axes = random_.pick({0, 1, 2, 2, 2, 2, 3}); axes > 0; --axes)
      extents.push_back(random_.integer(1, extents.size() < 4 ? 15 : 4));
    values_ = {input(activations(extents))};
    for (int left = random_.integer(2, 10); left > 0; --left) {
      x_ = random_.chance(0.7F) ? values_.back() : anyValue();
      extents_ = graph_.type(x_).extents();
      rank_ = std::ssize(extents_);
      using G = Generator;
      (this->*random_.pick({&G::conv, &G::conv, &G::conv, &G::conv, &G::matrixProduct, &G::pool,
                            &G::unary, &G::unary, &G::binary, &G::binary, &G::reshape,
                            &G::transpose, &G::slice, &G::concatenate, &G::pad, &G::reduce,
                            &G::repeat}))();
    }
    Uses uses(graph_);
    for (ValueId value : values_)
      if (value == values_.back() || uses.readers(value).empty() || random_.chance(0.15F))
        EXPECT_TRUE(graph_.addOutput(concat("y", indexOf(value)), value));
    return {std::move(graph_), std::move(inputs_)};
  }

private:
  int64_t channels() { return random_.pick({1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 33}); }
  int64_t anyAxis() { return random_.integer(0, std::max<int64_t>(rank_ - 1, 0)); }
  ValueId anyValue() { return values_[random_.integer(0, std::ssize(values_) - 1)]; }
  Ints list(int64_t count, int64_t lowest, int64_t highest) {
    return random_.integers(Type(Int64, {count}), lowest, highest).toVector<int64_t>();
  }

  Quantization grid(float reach) {
    ElemKind storage = random_.pick({Int8, Int8, Int8, UInt8, UInt8, UInt8, Int16});
    int64_t lowest = lowestOf(storage), highest = highestOf(storage);
    float scale = reach * random_.real(1, 4) / (highest - lowest);
    return Quantization::perTensor(
        storage, random_.chance(0.2F) ? std::exp2(std::round(std::log2(scale))) : scale,
        random_.pick({lowest, (lowest + highest + 1) / 2, random_.integer(lowest, highest)}));
  }

  Quantization spread(Quantization one, int axis, int64_t length) {
    Quantization many = Quantization::perAxis(one.storage, axis, {}, {});
    bool variesOffsets = random_.chance(0.2F);
    for (int64_t i = 0; i < length; ++i) {
      many.scales.push_back(one.scales[0] * random_.pick({0.5F, 1.0F, 2.0F}));
      many.offsets.push_back(variesOffsets ? random_.integer(0, 100) : one.offsets[0]);
    }
    return many;
  }

  Tensor activations(const Extents &extents) {
    return isQuantized_ && (inputs_.empty() || random_.chance(0.7F))
               ? random_.integers(Type(grid(2), shapeOf(extents)))
               : random_.floats(extents);
  }

  ValueId input(const Tensor &tensor) {
    inputs_.push_back(tensor);
    return must(graph_.addInput(concat("x", inputs_.size()), tensor.type()));
  }

  ValueId operand(const Tensor &tensor, float chanceOfInput) {
    return random_.chance(chanceOfInput) ? input(tensor) : graph_.addConstant("c", tensor);
  }

  Tensor weights(const Extents &extents, int channelAxis, int64_t depth) {
    float reach = 1 / std::sqrt(depth + 1.0F);
    if (!isQuantized_ || random_.chance(0.1F))
      return random_.floats(extents, -reach, reach);
    bool isUsual = random_.chance(0.7F);
    Quantization chosen = isUsual ? Quantization::perTensor(Int8, reach / 64, 0) : grid(reach);
    if (random_.chance())
      chosen = spread(chosen, channelAxis, extents[channelAxis]);
    Type type(chosen, shapeOf(extents));
    return isUsual && random_.chance(0.7F) ? random_.integers(type, -64, 64)
                                           : random_.integers(type);
  }

  ValueIds productOperands(const Tensor &w, int64_t biasCount) {
    ValueIds operands = {x_, operand(w, 0.1F)};
    if (biasCount == 0 || random_.chance(0.2F))
      return operands;
    Tensor bias = random_.floats({biasCount});
    if (const Type &x = graph_.type(x_); x.isQuantized() && w.type().isQuantized() &&
                                         !x.quantization().axis && random_.chance(0.8F)) {
      Floats scales(biasCount, x.quantization().scales[0]);
      const Floats &weightScales = w.type().quantization().scales;
      for (size_t i = 0; i < scales.size(); ++i)
        scales[i] *= weightScales[i % weightScales.size()];
      Quantization joined =
          Quantization::perAxis(Int32, 0, scales, std::vector<int32_t>(biasCount));
      bias = random_.integers(Type(joined, {biasCount}), -3000, 3000);
    }
    operands.push_back(operand(bias, 0.05F));
    return operands;
  }

  void add(const std::string &op, ValueIds operands, Attributes attributes = {}) {
    NodeSpec spec{op, std::move(operands), std::move(attributes)};
    const Type &first = graph_.type(x_);
    if (isQuantized_ && random_.chance(0.8F)) {
      bool passes = first.isQuantized() && findOp(op)->rule == QuantRule::PassesThrough;
      spec.quantization = passes && random_.chance(0.8F) ? first.quantization() : grid(2);
      if (!passes && rank_ > 1 && random_.chance(0.1F))
        spec.quantization = spread(*spec.quantization, 1, extents_[1]);
    }
    if (Result<ValueId> added = graph_.addNode(std::move(spec));
        added && graph_.type(*added).elementCount() <= maxElements)
      values_.push_back(*added);
  }

  Attributes window() {
    return {{"strides", list(rank_ - 2, 1, random_.pick({1, 2, 3}))},
            {"dilations", list(rank_ - 2, 1, random_.pick({1, 1, 2}))},
            {"pads", list(2 * (rank_ - 2), 0, random_.pick({0, 1, 2}))}};
  }

  void conv() {
    if (rank_ < 3 || rank_ > 5 || extents_[1] == 0 || extents_[1] > 200)
      return;
    int64_t inputs = extents_[1];
    int64_t groups = random_.pick<int64_t>({1, 1, inputs, std::gcd(inputs, int64_t{4})});
    int64_t each = groups == inputs && groups > 1 ? random_.pick({1, 1, 1, 2}) : channels();
    bool isTransposed = rank_ < 5 && random_.chance(0.12F);
    Extents shape = isTransposed ? Extents{inputs, each} : Extents{each * groups, inputs / groups};
    int64_t depth = inputs / groups;
    for (int64_t taps : list(rank_ - 2, 1, random_.pick({1, 3, 4}))) {
      shape.push_back(taps);
      depth *= taps;
    }
    Attributes attributes = window();
    attributes["group"] = groups;
    add(isTransposed ? "ConvTranspose" : "Conv",
        productOperands(weights(shape, isTransposed, depth), each * groups), attributes);
  }

  void matrixProduct() {
    if (rank_ == 0 || extents_.back() > 2000)
      return;
    int64_t depth = extents_.back(), count = channels();
    if (random_.chance())
      return add("FullyConnected", productOperands(weights({count, depth}, 0, depth), count));
    Extents shape = {depth, count};
    if (rank_ > 2 && random_.chance())
      shape.insert(shape.begin(), extents_[rank_ - 3]);
    add("MatMul", productOperands(weights(shape, shape.size() - 1, depth), 0));
  }

  void pool() {
    if (rank_ < 3)
      return;
    Attributes attributes = window();
    attributes["kernel_shape"] = list(rank_ - 2, 1, 3);
    attributes["ceil_mode"] = random_.integer(0, 1);
    add(random_.pick({"MaxPool", "AveragePool"}), {x_}, attributes);
  }

  void unary() {
    if (random_.chance(0.15F))
      add("Clip", {x_}, {{"min", random_.pick({0.0F, -0.5F})}, {"max", random_.real(0, 2)}});
    else if (random_.chance(0.15F))
      add(random_.pick({"Softmax", "LogSoftmax"}), {x_}, {{"axis", anyAxis()}});
    else if (isQuantized_ && random_.chance(0.3F))
      add(random_.pick({"Exp", "Log", "Sqrt", "Reciprocal", "Floor", "Round", "Sign", "Rescale"}),
          {x_});
    else
      add(random_.pick({"Relu", "Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu",
                        "Abs", "Neg", "Identity"}),
          {x_});
  }

  /// An earlier value with the operand's shape, or a new one that broadcasts with it.
  ValueId partner() {
    for (int tries = 0; tries < 3; ++tries)
      if (ValueId earlier = anyValue(); graph_.type(earlier).extents() == extents_ && earlier != x_)
        return earlier;
    Extents shape(extents_.begin() + random_.integer(0, std::min<int64_t>(rank_, 2)),
                  extents_.end());
    for (int64_t &extent : shape)
      if (random_.chance(0.4F))
        extent = extent == 1 ? 2 : 1;
    return random_.chance(0.1F) ? x_ : operand(activations(shape), 0.4F);
  }

  void binary() {
    ValueIds operands = {x_, partner()};
    if (random_.chance())
      std::swap(operands[0], operands[1]);
    if (!isQuantized_ || random_.chance(0.8F))
      add(random_.pick({"Add", "Add", "Sub", "Mul", "Max", "Min", "PRelu"}), operands);
    else if (random_.chance())
      add(random_.pick({"Div", "Pow"}), operands);
    else
      add("Where", {must(graph_.addNode({"Less", operands})), operands[1], x_});
  }

  void reshape() {
    int64_t left = graph_.type(x_).elementCount();
    Shape shape;
    for (int axes = random_.integer(0, 3); axes > 0; --axes) {
      int64_t factor =
          std::gcd(left, random_.chance() && rank_ > 0 ? std::max<int64_t>(extents_[anyAxis()], 1)
                                                       : random_.integer(1, 12));
      shape.emplace_back(factor);
      left /= factor;
    }
    shape.insert(shape.begin() + random_.integer(0, std::ssize(shape)), left);
    add("Reshape", {x_}, {{"shape", shape}});
  }

  void transpose() {
    Ints order;
    for (int64_t axis = 0; axis < rank_; ++axis)
      order.insert(order.begin() + random_.integer(0, axis), axis);
    add("Transpose", {x_}, {{"perm", order}});
  }

  void slice() {
    Shape starts(rank_), sizes = shapeOf(extents_);
    Ints steps(rank_, 1);
    for (int64_t axis = 0; axis < rank_; ++axis) {
      if (extents_[axis] == 0 || random_.chance())
        continue;
      int64_t start = random_.integer(0, extents_[axis] - 1);
      steps[axis] = random_.pick({1, 1, 2, -1, -2});
      int64_t room = steps[axis] > 0 ? extents_[axis] - 1 - start : start;
      starts[axis] = start;
      sizes[axis] = random_.chance(0.1F) ? 0 : room / std::abs(steps[axis]) + 1;
    }
    add("Slice", {x_}, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}});
  }

  void concatenate() {
    if (rank_ == 0)
      return;
    int64_t axis = anyAxis();
    Extents shape = extents_;
    shape[axis] = random_.integer(0, 3);
    ValueIds parts = {x_, random_.chance() ? partner() : operand(activations(shape), 0.5F)};
    if (random_.chance(0.3F))
      parts.push_back(x_);
    add("Concat", parts, {{"axis", axis}});
  }

  void pad() {
    Ints pads(2 * rank_);
    for (int64_t &entry : pads)
      entry = random_.pick({0, 0, 0, 0, 1, 2, -1});
    add("Pad", {x_},
        {{"pads", pads},
         {"mode", random_.pick({"constant", "constant", "edge", "reflect", "wrap"})},
         {"value", random_.pick({0.0F, 0.7F})}});
  }

  void reduce() {
    Ints axes;
    for (int64_t axis = 0; axis < rank_; ++axis)
      if (random_.chance(0.4F))
        axes.push_back(axis);
    add(random_.pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}), {x_},
        {{"axes", axes}, {"keepdims", random_.integer(0, 1)}});
  }

  /// Ops that read an element more than once.
  void repeat() {
    if (rank_ == 0)
      return;
    int64_t axis = anyAxis();
    Ints repeats(rank_, 1);
    repeats[axis] = 2;
    Floats scales(rank_, 1);
    scales[axis] = random_.pick({0.5F, 1.5F, 2.0F});
    Tensor indices = Tensor::of({3}, list(3, 0, std::max<int64_t>(extents_[axis] - 1, 0)));
    if (random_.chance())
      add(random_.pick({"ResizeNearest", "ResizeLinear"}), {x_}, {{"scales", scales}});
    else if (random_.chance())
      add("Tile", {x_}, {{"repeats", repeats}});
    else
      add("Gather", {x_, operand(indices, 0)}, {{"axis", axis}});
  }

  Random random_;
  bool isQuantized_;
  Graph graph_;
  std::vector<Tensor> inputs_;
  ValueIds values_;
  // The operand of the node that is being proposed.
  ValueId x_{};
  Extents extents_;
  int64_t rank_ = 0;
};

} // namespace

RandomGraph makeRandomGraph(uint64_t seed, bool isQuantized) {
  return Generator(seed, isQuantized).generate();
}

} // namespace qc::test
