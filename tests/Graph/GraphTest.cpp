// Building a graph, and asking it questions.
#include "Testing.h"

namespace qc::test {
namespace {

using enum ElemKind;

TEST(OpTable, IsSortedAndComplete) {
  EXPECT_EQ(std::ranges::adjacent_find(allOps(), std::greater_equal(), &OpDef::name),
            allOps().end());
  for (const OpDef &op : allOps()) {
    EXPECT_EQ(findOp(op.name), &op);
    EXPECT_FALSE(op.summary.empty()) << op.name;
    EXPECT_EQ(op.weightChannelAxis && op.productsPerOutput,
              op.rule == QuantRule::Multiplies || op.name.ends_with("Integer"))
        << op.name;
  }
  EXPECT_EQ(findOp("Con"), nullptr);
}

TEST(Builder, InfersSymbolicShapes) {
  Dim batch = Dim::symbol("batch"), height = Dim::symbol("height");
  Builder b;
  ValueId x = b.input("x", {batch, 3, height * 2, 8});
  ValueId y =
      b.conv(x, b.constant(Tensor(Type(Float32, {5, 3, 3, 3}))), {}, {.pads = {1, 1, 1, 1}});
  EXPECT_EQ(b.type(y).shape(), (Shape{batch, 5, height * 2, 8}));
  y = b.maxPool(y, {2, 2}, {.strides = {2, 2}});
  EXPECT_EQ(b.type(y).shape(), (Shape{batch, 5, height, 4}));
  y = b.mean(b.concat({y, y}, 0), {2}, false);
  EXPECT_EQ(b.type(y).shape(), (Shape{batch * 2, 5, 4}));
  b.output("y", y);
  EXPECT_EQ(must(b.finish()).freeDims(), (std::set<std::string>{"batch", "height"}));
}

TEST(Builder, KeepsTheFirstErrorAndThenStartsAfresh) {
  Builder b;
  ValueId x = b.input("x", {2});
  ValueId broken = b.named("first").softmax(x, 5);
  EXPECT_EQ(b.type(broken), Type());
  b.output("y", b.transpose(b.relu(broken), {7}));
  EXPECT_TRUE(failsWith(b.finish(), "Softmax 'first': shape [2] has no axis 5"));
  b.output("y", b.input("x", {2}));
  EXPECT_EQ(must(b.finish()).values().size(), 1);
}

TEST(Builder, ANameAndAQuantizationApplyToOneNode) {
  Quantization grid = Quantization::perTensor(UInt8, 0.5F, 3);
  Builder b;
  ValueId x = b.input("x", {2});
  ValueId first = b.named("first").quantized(grid).relu(x);
  ValueId second = b.relu(first);
  b.output("y", second);
  Graph graph = must(b.finish());
  EXPECT_EQ(graph.findValue("first"), first);
  EXPECT_EQ(graph.type(first), Type(grid, {2}));
  EXPECT_EQ(graph.type(second), Type(Float32, {2}));
  EXPECT_FALSE(graph.value(second).name.starts_with("first"));
  EXPECT_TRUE(graph.hasQuantizedValues());
}

TEST(Graph, EveryValueGetsANameOfItsOwn) {
  Graph graph;
  for (const char *name : {"w", "w_2", "w", "w", "", "constant", "w_3"}) {
    ValueId added = graph.addConstant(name, Tensor());
    EXPECT_EQ(graph.findValue(graph.value(added).name), added) << name;
  }
  EXPECT_EQ(graph.findValue("w"), ValueId{0});
  EXPECT_FALSE(graph.findValue(""));
}

TEST(Graph, ANodeHoldsEveryAttribute) {
  Graph graph;
  ValueId x = must(graph.addInput("x", Type(Float32, {2})));
  const Node &node = *graph.producer(must(graph.addNode({"HardSigmoid", {x}, {{"beta", 1.0F}}})));
  for (int i = 0; i < 1000; ++i)
    must(graph.addNode(graph.specOf(node)));
  EXPECT_EQ(node.attributes, (Attributes{{"alpha", 0.2F}, {"beta", 1.0F}}));
  EXPECT_EQ(&node, &graph.nodes().front()) << "references last while the graph grows";
  EXPECT_EQ(graph.producer(x), nullptr);
  EXPECT_EQ(graph.constant(x), nullptr);
}

TEST(Uses, ASoleReaderReadsOnceWhatIsNoOutput) {
  Builder b;
  ValueId x = b.input("x", {2});
  ValueId readTwice = b.relu(x);
  ValueId shown = b.add(readTwice, readTwice);
  b.output("y", shown);
  ValueId unread = b.relu(shown);
  Graph graph = must(b.finish());
  Uses uses(graph);
  EXPECT_EQ(uses.soleReader(x), graph.producer(readTwice));
  EXPECT_EQ(uses.readers(readTwice), std::vector(2, graph.producer(shown)));
  for (ValueId value : {readTwice, shown, unread}) {
    EXPECT_EQ(uses.soleReader(value), nullptr);
    EXPECT_EQ(uses.isOutput(value), value == shown);
  }
}

} // namespace
} // namespace qc::test
