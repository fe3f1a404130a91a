// The smallest node that draws each of the verifier's messages.
#include "Testing.h"

namespace qc::test {
namespace {

using enum ElemKind;

Type f(Shape shape) { return {Float32, std::move(shape)}; }
Quantization grid() { return Quantization::perTensor(Int8, 1, 0); }

struct Case {
  std::string message;
  std::string op;
  Types operands;
  Attributes attributes;
  std::optional<Quantization> quantization;
};

/// The operands are inputs, except that an int32 one is a constant of zeros.
void expectRefused(const std::vector<Case> &cases) {
  for (const auto &[message, op, operands, attributes, quantization] : cases) {
    Graph graph;
    NodeSpec spec{op, {}, attributes, "node", {}, quantization};
    for (const Type &type : operands)
      spec.operands.push_back(type.kind() == Int32
                                  ? graph.addConstant("c", Tensor(type))
                                  : must(graph.addInput(concat("x", spec.operands.size()), type)));
    Result<ValueId> added = graph.addNode(spec);
    EXPECT_TRUE(failsWith(added, message)) << message;
    EXPECT_TRUE(failsWith(added, " 'node': ")) << message;
    EXPECT_TRUE(graph.nodes().empty() && graph.values().size() == operands.size()) << message;
  }
}

TEST(Verifier, ChecksOperandsAndAttributes) {
  Type x = f({2});
  expectRefused({
      {"no such op", "Frobnicate", {x}},
      {"Add 'node': it cannot take 1 operands", "Add", {x}},
      {"cannot take 2 operands", "Relu", {x, x}},
      {"there is no attribute 'alpha'", "Relu", {x}, {{"alpha", 1.0F}}},
      {"attribute 'alpha' has the wrong type", "Elu", {x}, {{"alpha", 1}}},
      {"attribute 'axis' is missing", "Softmax", {x}},
      {"mix float32 and int64", "Add", {x, {Int64, {2}}}},
      {"operands of kind int64", "Exp", {{Int64, {2}}}},
      {"operands of kind float32", "And", {x, x}},
      {"operands of kind float32", "Where", {x, x, x}},
      {"shapes [2] and [3] do not broadcast", "Mul", {x, f({3})}},
      {"past the limit", "Add", {f({1 << 20, 1}), f({1 << 20})}},
      {"approximate is 'fast', not one of none, tanh", "Gelu", {x}, {{"approximate", "fast"}}},
      {"there is no kind 'text'", "Cast", {x}, {{"to", "text"}}},
  });
}

TEST(Verifier, ChecksQuantization) {
  Type x = f({2});
  Type codes(grid(), {2});
  expectRefused({
      {"cannot read or give quantized values", "Cast", {codes}, {{"to", "int32"}}},
      {"operand must not be quantized", "Quantize", {codes}, {}, grid()},
      {"result must be quantized", "Quantize", {x}},
      {"operand must be quantized", "Dequantize", {x}},
      {"result must not be quantized", "Dequantize", {codes}, {}, grid()},
      {"result must be quantized", "Rescale", {codes}},
      {"a result of kind bool cannot be quantized", "Less", {x, x}, {}, grid()},
      {"expected 2 scales", "Relu", {x}, {}, Quantization::perAxis(Int8, 0, {1}, {0})},
      {"'c': scale 0", "Relu", {{Quantization::perTensor(Int32, 0, 0), {2}}}},
  });
}

TEST(Verifier, ChecksLayers) {
  Type x = f({1, 4, 5});
  Type w = f({6, 4, 3});
  Attribute huge = Ints{int64_t{1} << 32};
  expectRefused({
      {"needs rank 3 or more", "Conv", {f({1, 4}), f({6, 4})}},
      {"weights of shape [6, 4] do not fit an input of [1, 4, 5]", "Conv", {x, f({6, 4})}},
      {"the input has 4 channels, but the weights take 3", "Conv", {x, f({6, 3, 3})}},
      {"6 channels cannot form 4 groups", "Conv", {x, f({6, 1, 3})}, {{"group", 4}}},
      {"cannot form 0 groups", "Conv", {x, w}, {{"group", 0}}},
      {"the bias has shape [5], not [6]", "Conv", {x, w, f({5})}},
      {"strides needs 1 entries, not 2", "Conv", {x, w}, {{"strides", Ints{1, 1}}}},
      {"strides cannot hold 0", "Conv", {x, w}, {{"strides", Ints{0}}}},
      {"pads cannot hold -1", "Conv", {x, w}, {{"pads", Ints{-1, 0}}}},
      {"a window of 7 does not fit axis 2", "Conv", {x, w}, {{"dilations", Ints{3}}}},
      {"auto_pad is 'SAME'", "Conv", {x, w}, {{"auto_pad", "SAME"}}},
      {"float32 operands, not int64", "Conv", {{Int64, {1, 4, 5}}, w}},
      {"the input has 4 channels, but the weights take 6", "ConvTranspose", {x, w}},
      {"strides multiply", "ConvTranspose", {x, f({4, 1, 1})}, {{"strides", Ints{5000}}}},
      {"are not a matrix", "FullyConnected", {x, w}},
      {"[1, 4, 5] and [6, 4] cannot be multiplied", "FullyConnected", {x, f({6, 4})}},
      {"cannot be multiplied", "MatMul", {x, w}},
      {"needs rank 1", "MatMul", {f({}), f({})}},
      {"the kernel's shape cannot hold 0", "MaxPool", {x}, {{"kernel_shape", Ints{0}}}},
      {"does not fit axis 2", "AveragePool", {x}, {{"kernel_shape", Ints{6}}}},
      {"does not fit axis 2", "MaxPool", {x}, {{"kernel_shape", huge}, {"dilations", huge}}},
      {"has shape [3], not [4]", "BatchNormalization", {x, f({4}), f({4}), f({4}), f({3})}},
      {"size cannot hold 0", "LRN", {x}, {{"size", 0}}},
      {"[1, 4, 5] has no axis -1", "Softmax", {x}, {{"axis", -1}}},
      {"has no axis 3", "ReduceSum", {x}, {{"axes", Ints{3}}}},
      {"axes [1, 1] do not ascend", "ReduceMax", {x}, {{"axes", Ints{1, 1}}}},
  });
}

TEST(Verifier, ChecksMovement) {
  Type x = f({2, 3});
  auto slice = [](int64_t start, int64_t size, int64_t step) {
    return Attributes{{"starts", Shape{start}}, {"sizes", Shape{size}}, {"steps", Ints{step}}};
  };
  expectRefused({
      {"[2, 3] cannot become [7]", "Reshape", {x}, {{"shape", Shape{7}}}},
      {"negative dimension", "Reshape", {x}, {{"shape", Shape{-1, -6}}}},
      {"perm [0, 0] is not a permutation", "Transpose", {x}, {{"perm", Ints{0, 0}}}},
      {"cannot be joined along axis 0", "Concat", {x, f({2, 4})}, {{"axis", 0}}},
      {"cannot be joined along axis 1", "Concat", {x, f({2})}, {{"axis", 1}}},
      {"the slice leaves axis 0 of [4]", "Slice", {f({4})}, slice(2, 2, 2)},
      {"the slice leaves axis 0 of [4]", "Slice", {f({4})}, slice(1, 3, -1)},
      {"pads needs 4 entries, not 2", "Pad", {x}, {{"pads", Ints{1, 1}}}},
      {"negative dimension", "Pad", {f({2})}, {{"pads", Ints{-2, -1}}}},
      {"no elements to pad with", "Pad", {f({0})}, {{"pads", Ints{1, 1}}, {"mode", "edge"}}},
      {"do not broadcast", "Expand", {x}, {{"shape", Shape{3, 3}}}},
      {"repeats cannot hold -1", "Tile", {x}, {{"repeats", Ints{1, -1}}}},
      {"index 0 is outside axis 0 of [0]", "Gather", {f({0}), {Int32, {1}}}},
      {"either 2 scales or 2 sizes", "ResizeNearest", {x}},
      {"scales cannot hold 0", "ResizeLinear", {x}, {{"scales", Floats{1, 0}}}},
      {"an empty tensor cannot be enlarged", "ResizeNearest", {f({0})}, {{"sizes", Shape{1}}}},
      {"a scalar cannot hold 2 sizes", "Sizes", {}, {{"values", Shape{1, 2}}, {"scalar", 1}}},
  });
}

TEST(Verifier, ChecksTheInterface) {
  Graph graph;
  ValueId x = must(graph.addInput("x", f({2})));
  EXPECT_TRUE(failsWith(graph.addInput("x", f({2})), "input name 'x' is empty or taken"));
  EXPECT_TRUE(failsWith(graph.addInput("", f({2})), "input name '' is empty or taken"));
  EXPECT_TRUE(failsWith(graph.addInput("z", f({-2})), "input 'z': shape [-2]"));
  EXPECT_TRUE(failsWith(graph.addNode({"Relu", {ValueId{1}}}), "not a value of this graph"));
  EXPECT_TRUE(failsWith(graph.addOutput("y", ValueId{-1}), "output 'y' is not a value"));
  EXPECT_TRUE(failsWith(graph.verify(), "no outputs"));
  EXPECT_TRUE(graph.addOutput("y", x));
  EXPECT_TRUE(failsWith(graph.addOutput("y", x), "output name 'y' is empty or taken"));
  EXPECT_TRUE(graph.verify());
  must(graph.addNode({"Reshape", {x}, {{"shape", Shape{Dim::symbol("n")}}}, "flat"}));
  EXPECT_TRUE(failsWith(graph.verify(), "Reshape 'flat': no input has the dimension 'n'"));
}

TEST(Verifier, MessagesStayOnOneLine) {
  Graph graph;
  ValueId x = must(graph.addInput("x", f({Dim::symbol("a\nb")})));
  for (const char *op : {"Softmax", "So\nft"}) {
    Result<ValueId> added = graph.addNode({op, {x}, {{"axis", 1}}, "c\nd"});
    ASSERT_FALSE(added);
    EXPECT_EQ(added.error().message.find('\n'), std::string::npos) << added.error().message;
  }
}

} // namespace
} // namespace qc::test
