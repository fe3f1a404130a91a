// A graph that is exported and imported again is the graph that it was.
#include "Testing.h"
#include "qc/Graph/Printer.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Tensor/Codes.h"
#include "qc/Transforms/Transforms.h"

namespace qc::test {
namespace {

Graph roundTrip(const Graph &graph) { return must(parseOnnx(must(serializeOnnx(graph)))); }

/// Each node's op, with the types that it reads and gives.
std::string outline(const Graph &graph) {
  std::string text;
  for (const Node &node : graph.nodes()) {
    text += concat(graph.type(node.result()), " = ", node.op->name);
    for (ValueId operand : node.operands)
      text += concat(" ", graph.type(operand));
    text += "\n";
  }
  return text;
}

void expectSameAfterRoundTrip(const Graph &graph, const std::vector<Tensor> &inputs) {
  SCOPED_TRACE(toText(graph));
  Graph again = roundTrip(graph);
  EXPECT_EQ(outline(again), outline(graph));
  EXPECT_EQ(run(again, inputs), run(graph, inputs));
  EXPECT_TRUE(must(serializeOnnx(roundTrip(graph))) == must(serializeOnnx(again)));
}

/// Grows a chain of random layers, each of which keeps the shape [n, 4, 6, 6].
class RandomNetwork {
public:
  RandomNetwork(uint64_t seed, bool isQuantized) : random_(seed), isQuantized_(isQuantized) {}

  Graph build() {
    ValueId x = b_.input("x", shape_);
    if (isQuantized_)
      x = b_.quantize(x, activation());
    for (int i = 0; i < 4; ++i)
      x = layer(x);
    b_.output("y", isQuantized_ && random_.chance() ? b_.dequantize(x) : x);
    return must(prepare(must(b_.finish())));
  }

private:
  Quantization activation() {
    ElemKind kind = random_.pick({ElemKind::Int8, ElemKind::UInt8, ElemKind::Int16});
    return Quantization::perTensor(kind, random_.real(0.01F, 0.05F),
                                   (isSigned(kind) ? 0 : 128) + random_.integer(-20, 20));
  }

  ValueId op(const std::string &name, const ValueIds &operands, const Attributes &attributes = {}) {
    if (isQuantized_)
      b_.quantized(activation());
    return b_.op(name, operands, attributes);
  }

  ValueId product(const std::string &name, ValueId x, const Extents &extents, int axis,
                  const Attributes &attributes = {}) {
    int64_t channels = extents[axis];
    Tensor weights = random_.floats(extents, -0.4F, 0.4F);
    Tensor bias = random_.floats({channels});
    if (isQuantized_) {
      Floats scales = random_.floats({channels}, 0.004F, 0.01F).toVector<float>();
      std::vector<int32_t> zeros(channels);
      weights = quantizeTensor(weights, Quantization::perAxis(ElemKind::Int8, axis, scales, zeros));
      for (float &scale : scales)
        scale *= b_.type(x).quantization().scales[0];
      if (random_.chance(0.7F))
        bias = quantizeTensor(bias, Quantization::perAxis(ElemKind::Int32, 0, scales, zeros));
    }
    ValueIds operands = {x, b_.constant(weights)};
    if (random_.chance(0.8F))
      operands.push_back(b_.constant(bias));
    return op(name, operands, attributes);
  }

  ValueId layer(ValueId x) {
    const Ints ones = {1, 1, 1, 1};
    switch (random_.integer(0, 10)) {
    case 0:
      return product("Conv", x, {4, 2, 3, 3}, 0, {{"pads", ones}, {"group", int64_t{2}}});
    case 1:
      return product("ConvTranspose", x, {4, 4, 3, 3}, 1, {{"pads", ones}});
    case 2:
      return product("FullyConnected", x, {6, 6}, 0);
    case 3: {
      ValueId rows = op("Reshape", {x}, {{"shape", Shape{shape_[0] * 4, 36}}});
      return op("Reshape", {product("FullyConnected", rows, {36, 36}, 0)}, {{"shape", shape_}});
    }
    case 4:
      return op(random_.pick({"MaxPool", "AveragePool"}), {x},
                {{"kernel_shape", Ints{3, 3}}, {"pads", ones}});
    case 5:
      return op(random_.pick({"Add", "Mul", "Max"}),
                {x, op("ReduceMean", {x}, {{"axes", random_.pick({Ints{2, 3}, Ints{1}})}})});
    case 6:
      return op("Swish", {x}, {{"alpha", random_.pick({1.0F, 1.702F})}});
    case 7:
      return op("Softmax", {x}, {{"axis", random_.integer(1, 3)}});
    case 8:
      return op("Clip", {x}, {{"max", 0.5F}});
    case 9:
      return isQuantized_ ? b_.rescale(x, activation()) : b_.transpose(x, {0, 1, 3, 2});
    default:
      return op(random_.pick({"Relu", "Sigmoid", "HardSwish", "Gelu", "Mish", "LeakyRelu"}), {x});
    }
  }

  Random random_;
  bool isQuantized_;
  Builder b_;
  Shape shape_ = {Dim::symbol("n"), 4, 6, 6};
};

TEST(RoundTrip, FloatNetworks) {
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed)
    expectSameAfterRoundTrip(RandomNetwork(seed, false).build(),
                             {Random(seed).floats({2, 4, 6, 6})});
}

TEST(RoundTrip, QuantizedNetworks) {
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed)
    expectSameAfterRoundTrip(RandomNetwork(seed, true).build(),
                             {Random(seed).floats({2, 4, 6, 6})});
}

TEST(RoundTrip, QuantizedInputsAndOutputsKeepTheirTypes) {
  Type type(Quantization::perTensor(ElemKind::UInt8, 0.1F, 100), {2, 3});
  Builder b;
  ValueId x = b.input("x", type);
  b.output("y", b.quantized(Quantization::perTensor(ElemKind::Int8, 0.01F, -3)).sigmoid(x));
  expectSameAfterRoundTrip(must(b.finish()), {Random(1).integers(type)});
}

TEST(RoundTrip, SizesThatAreFormulas) {
  Dim h = Dim::symbol("h");
  Dim w = Dim::symbol("2*h"); // Prints like a formula, and is not one.
  Builder b;
  ValueId x = b.input("x", {h, w});
  b.output("swapped", b.reshape(x, {w, 1, h}));
  b.output("sizes",
           b.op("Sizes", {},
                {{"values", Shape{h * 2, w, floorDiv(h - w + 8, 2), min(h, w), max(h, 4)}}}));
  b.output("count", b.op("Sizes", {}, {{"values", Shape{h * w}}, {"scalar", int64_t{1}}}));
  b.output("reversed",
           b.op("Slice", {x},
                {{"starts", Shape{h - 1, 1}}, {"sizes", Shape{h, w - 2}}, {"steps", Ints{-1, 1}}}));
  Graph graph = must(b.finish());
  Graph again = roundTrip(graph);
  for (const Extents &extents : {Extents{3, 7}, {5, 2}, {1, 9}}) {
    Tensor input = Random(1).floats(extents);
    EXPECT_EQ(run(again, {input}), run(graph, {input}));
  }
}

TEST(RoundTrip, TheInterfaceAndTheNamesSurvive) {
  Builder b;
  ValueId x = b.input("in\nput", {Dim::symbol("batch"), 2});
  b.input("unused", {1}, ElemKind::Int64);
  ValueId hidden = b.named("hidden").relu(x);
  ValueId clashing = b.named("second").sigmoid(hidden);
  ValueId last = b.op("Neg", {clashing});
  b.output("first", last);
  b.output("second", last);
  b.output("in\nput", x);
  b.output("copy", x);
  b.output("fixed", b.scalar(3));
  Graph graph = must(b.finish());
  graph.name = "net";
  graph.metadata = {{"labels", "cat\ndog"}, {"", "nameless"}};

  Graph again = roundTrip(graph);
  EXPECT_EQ(again.name, graph.name);
  EXPECT_EQ(again.metadata, graph.metadata);
  EXPECT_TRUE(again.producer(*again.findValue("hidden"))->is("Relu"));
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    EXPECT_EQ(again.value(again.inputs().at(i)).name, graph.value(graph.inputs()[i]).name);
    EXPECT_EQ(again.type(again.inputs().at(i)), graph.type(graph.inputs()[i]));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    EXPECT_EQ(again.outputs().at(i).name, graph.outputs()[i].name);
  expectSameAfterRoundTrip(graph, {Random(1).floats({3, 2}), Tensor::of<int64_t>({1}, {5})});
}

TEST(Export, RefusesWhatOnnxCannotSay) {
  Builder wide;
  wide.output("y",
              wide.quantize(wide.input("x", {2}), Quantization::perTensor(ElemKind::Int32, 1, 0)));
  EXPECT_TRUE(failsWith(serializeOnnx(must(wide.finish())), "32-bit codes"));
  Builder clash;
  clash.output("x", clash.relu(clash.input("x", {2})));
  EXPECT_TRUE(
      failsWith(serializeOnnx(must(clash.finish())), "output 'x' has the name of an input"));
}

} // namespace
} // namespace qc::test
