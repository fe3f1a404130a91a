#include "RewriteCase.h"

#include <cmath>

namespace qc::test {
namespace {

ValueId conv(Sketch &b) { return b.conv(b.x, b.floats({6, 2, 3, 3}), b.floats({6}), {}, 2); }

ValueId normalize(Sketch &b, ValueId x) {
  int64_t c = b.type(x).dim(1).value();
  ValueIds operands{x, b.floats({c}), b.floats({c}), b.floats({c}), b.floats({c}, 0.5, 2)};
  return b.named("normalized").op("BatchNormalization", operands, {{"epsilon", 0.1F}});
}

ValueId padThenConv(Sketch &b, Ints pads, float value = 0, const std::string &mode = "constant") {
  ValueId padded = b.op("Pad", {b.x}, {{"pads", pads}, {"value", value}, {"mode", mode}});
  int64_t channels = b.type(padded).dim(1).value();
  return b.conv(padded, b.floats({3, channels, 3, 3}), {}, {.pads = {1, 0, 0, 1}});
}

ValueId relu6Gate(Sketch &b, float shift = 3) { return b.clip(b.add(b.x, b.scalar(shift)), 0, 6); }

ValueId hardSigmoid(Sketch &b, float alpha) {
  return b.op("HardSigmoid", {b.x}, {{"alpha", alpha}});
}

ValueId codes(Sketch &b, const Shape &shape, std::optional<int> axis = {}) {
  Quantization quantization = Quantization::perTensor(ElemKind::Int8, 0.01F, 3);
  if (axis)
    quantization = Quantization::perAxis(ElemKind::Int8, *axis, {0.01F, 0.02F, 0.04F}, {0, 0, 0});
  return b.dequantize(b.constant(b.random.integers(Type(quantization, shape))));
}

void checkAll(const std::vector<RewriteCase> &cases) {
  for (const RewriteCase &test : cases)
    checkRewrite(test, prepare, 1e-5);
}

TEST(Prepare, FoldsConstants) {
  checkAll({
      {"chain", "Add",
       [](Sketch &b) { return b.add(b.x, b.relu(b.reshape(b.floats({30}), {5, 6}))); }},
      {"identity", "Relu",
       [](Sketch &b) { return b.op("Identity", {b.relu(b.op("Identity", {b.x}))}); }},
      {"only an identity", "", [](Sketch &b) { return b.op("Identity", {b.x}); }},
      {"large broadcast", "Expand Add",
       [](Sketch &b) {
         return b.add(b.x, b.op("Expand", {b.scalar(1)}, {{"shape", Shape{300, 2, 4, 5, 6}}}));
       }},
      {"large broadcast as weights", "FullyConnected",
       [](Sketch &b) {
         return b.matMul(b.x, b.op("Expand", {b.scalar(1)}, {{"shape", Shape{6, 11000}}}));
       }},
      {"only a count is read", "Relu NonZero Sizes Cast",
       [](Sketch &b) {
         ValueId found = b.op("NonZero", {b.relu(b.x)}, {{"count_name", "count"}});
         ValueId sizes = b.op("Sizes", {}, {{"values", b.type(found).shape()}});
         return b.op("Cast", {sizes}, {{"to", "float32"}});
       }},
      {"codes stay codes", "Relu Add", [](Sketch &b) { return b.add(b.x, b.relu(codes(b, {6}))); }},
      {"codes are transposed", "FullyConnected",
       [](Sketch &b) { return b.matMul(b.x, b.transpose(codes(b, {3, 6}, 0), {1, 0})); }},
      {"codes are reshaped", "Add",
       [](Sketch &b) { return b.add(b.x, b.reshape(codes(b, {30}), {5, 6})); }},
      {"weights are quantized", "Mul",
       [](Sketch &b) {
         Quantization coarse = Quantization::perTensor(ElemKind::Int8, 0.25F, 0);
         return b.mul(b.x, b.dequantize(b.quantize(b.floats({6}), coarse)));
       }},
  });
}

TEST(Prepare, FoldsIntoProducts) {
  checkAll({
      {"normalization", "Conv", [](Sketch &b) { return normalize(b, conv(b)); }},
      {"grouped transposed convolution", "ConvTranspose",
       [](Sketch &b) {
         return normalize(
             b, b.op("ConvTranspose", {b.x, b.floats({4, 3, 2, 2})}, {{"group", int64_t{2}}}));
       }},
      {"arithmetic", "Conv",
       [](Sketch &b) {
         ValueId y = b.add(b.floats({1, 6, 1, 1}), b.mul(conv(b), b.floats({6, 1, 1})));
         return b.sub(b.sub(b.scalar(1), b.div(y, b.scalar(3))), b.floats({6, 1, 1}));
       }},
      {"matrix and bias", "FullyConnected",
       [](Sketch &b) { return b.add(b.matMul(b.x, b.floats({6, 3})), b.floats({3})); }},
      {"quantized matrix and bias", "FullyConnected",
       [](Sketch &b) { return b.add(b.matMul(b.x, codes(b, {6, 3}, 1)), codes(b, {3}, 0)); }},
      {"zero pad", "Conv", [](Sketch &b) { return padThenConv(b, {0, 0, 1, 2, 0, 0, 0, 3}); }},
  });
}

TEST(Prepare, LeavesWhatItCannotFold) {
  checkAll({
      {"second reader", "Conv BatchNormalization Add",
       [](Sketch &b) {
         ValueId y = conv(b);
         return b.add(normalize(b, y), y);
       }},
      {"other axis of the same size", "Conv Mul",
       [](Sketch &b) { return b.mul(b.conv(b.x, b.floats({6, 4, 1, 1})), b.floats({6})); }},
      {"normalization across rows", "FullyConnected BatchNormalization",
       [](Sketch &b) { return normalize(b, b.matMul(b.x, b.floats({6, 4}))); }},
      {"higher rank", "Conv Mul",
       [](Sketch &b) { return b.mul(conv(b), b.floats({1, 1, 1, 1, 1})); }},
      {"product as divisor", "Conv Div", [](Sketch &b) { return b.div(b.scalar(1), conv(b)); }},
      {"infinity", "Conv Mul Sign",
       [](Sketch &b) { return b.op("Sign", {b.mul(conv(b), b.scalar(INFINITY))}); }},
      {"quantized weights", "Conv BatchNormalization",
       [](Sketch &b) { return normalize(b, b.conv(b.x, codes(b, {3, 4, 1, 1}, 0))); }},
      {"stack of matrices", "MatMul", [](Sketch &b) { return b.matMul(b.x, b.floats({4, 6, 3})); }},
      {"pad with ones", "Pad Conv",
       [](Sketch &b) { return padThenConv(b, {0, 0, 1, 1, 0, 0, 1, 1}, 1); }},
      {"pad with edges", "Pad Conv",
       [](Sketch &b) { return padThenConv(b, {0, 0, 1, 1, 0, 0, 1, 1}, 0, "edge"); }},
      {"pad of channels", "Pad Conv",
       [](Sketch &b) { return padThenConv(b, {0, 0, 0, 0, 0, 1, 0, 0}); }},
      {"crop", "Pad Conv", [](Sketch &b) { return padThenConv(b, {0, 0, -1, 0, 0, 0, 0, 0}); }},
  });
}

TEST(Prepare, JoinsActivations) {
  checkAll({
      {"swish", "Swish", [](Sketch &b) { return b.mul(b.sigmoid(b.x), b.x); }},
      {"steep swish", "Swish",
       [](Sketch &b) { return b.mul(b.x, b.sigmoid(b.mul(b.scalar(1.702F), b.x))); }},
      {"another gate", "Relu Sigmoid Mul",
       [](Sketch &b) { return b.mul(b.x, b.sigmoid(b.relu(b.x))); }},
      {"hard sigmoid gate", "HardSwish",
       [](Sketch &b) { return b.mul(b.x, hardSigmoid(b, 1.0F / 6)); }},
      {"another slope", "HardSigmoid Mul",
       [](Sketch &b) { return b.mul(b.x, hardSigmoid(b, 0.2F)); }},
      {"divided first", "HardSwish",
       [](Sketch &b) { return b.mul(b.x, b.div(relu6Gate(b), b.scalar(6))); }},
      {"divided last", "HardSwish",
       [](Sketch &b) { return b.mul(b.scalar(1.0F / 6), b.mul(relu6Gate(b), b.x)); }},
      {"another shift", "Add Clip Mul Div",
       [](Sketch &b) { return b.div(b.mul(b.x, relu6Gate(b, 2)), b.scalar(6)); }},
  });
}

TEST(Prepare, KeepsNames) {
  Sketch b;
  ValueId normalized = normalize(b, conv(b));
  b.output("y", b.named("normalized_weights").relu(normalized));
  Graph graph = must(prepare(must(b.finish())));
  EXPECT_EQ(graph.value(graph.nodes()[0].result()).name, "normalized");
  EXPECT_EQ(graph.value(graph.nodes()[1].result()).name, "normalized_weights");
}

TEST(Prepare, KeepsWhatDependsOnFreeDimensions) {
  Builder b;
  b.input("x", {Dim::symbol("n")});
  b.output("size", b.op("Sizes", {}, {{"values", Shape{Dim::symbol("n")}}}));
  b.output("ones", b.op("Expand", {b.scalar(1)}, {{"shape", Shape{Dim::symbol("n")}}}));
  b.output("three", b.op("Sizes", {}, {{"values", Shape{3}}}));
  EXPECT_EQ(opsOf(must(prepare(must(b.finish())))), "Sizes Expand");
}

TEST(Prepare, FoldsALongChain) {
  Sketch b;
  ValueId y = conv(b);
  for (int i = 0; i < 3000; ++i)
    y = b.op("Identity", {b.add(y, b.scalar(1))});
  b.output("y", y);
  EXPECT_EQ(opsOf(must(prepare(must(b.finish())))), "Conv");
}

TEST(EvaluateNode, NeedsConstantsAndAValidNode) {
  Graph graph;
  ValueId x = must(graph.addInput("x", Type(ElemKind::Int64, {2})));
  ValueId c = graph.addConstant("c", Tensor::of<int64_t>({2}, {3, -4}));
  EXPECT_EQ(must(evaluateNode(graph, {"Mul", {c, c}}))[0], Tensor::of<int64_t>({2}, {9, 16}));
  EXPECT_TRUE(failsWith(evaluateNode(graph, {"Mul", {c, x}}), "'x' is not a constant"));
  EXPECT_TRUE(failsWith(evaluateNode(graph, {"Mul", {c}}), "Mul"));
}

} // namespace
} // namespace qc::test
