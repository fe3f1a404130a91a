// Changed copies of a graph.
#include "qc/Graph/Rewriter.h"
#include "Testing.h"
#include "qc/Graph/Printer.h"

namespace qc::test {
namespace {

Graph scaledRelu() {
  Builder b;
  ValueId x = b.input("x", {2});
  ValueId factor = b.constant(Tensor::scalar(2.0F), "factor");
  ValueId scaled = b.named("scaled").mul(x, factor);
  b.output("y", b.named("rectified").relu(scaled));
  return must(b.finish());
}

Status copyNode(Rewriter &rewriter, const Node &node) { return rewriter.copy(node); }

TEST(Rewriter, CopiesEverything) {
  Graph graph = scaledRelu();
  graph.name = "net";
  graph.metadata["author"] = "Ada";
  Graph copy = must(Rewriter::run(graph, copyNode));
  EXPECT_EQ(toText(copy), toText(graph));
  EXPECT_EQ(copy.name, graph.name);
  EXPECT_EQ(copy.metadata, graph.metadata);
}

TEST(Rewriter, DropsWhatIsNoLongerNeededButKeepsTheInterface) {
  Graph rewritten = must(Rewriter::run(scaledRelu(), [](Rewriter &rewriter, const Node &node) {
    if (!node.is("Relu"))
      return rewriter.copy(node);
    rewriter.replace(node.result(), rewriter.target().addConstant("zero", Tensor::scalar(0.0F)));
    return Status();
  }));
  EXPECT_EQ(toText(rewritten), "input 'x': float32[2]\n"
                               "constant 'zero': float32[]\n"
                               "output 'y' = 'zero'\n");
}

TEST(Rewriter, ReportsARuleThatFailsOrForgetsAResult) {
  auto fails = [](Rewriter &, const Node &) -> Status { return unsupported("not today"); };
  EXPECT_TRUE(failsWith(Rewriter::run(scaledRelu(), fails), "not today"));
  auto forgets = [](Rewriter &, const Node &) { return Status(); };
  EXPECT_TRUE(failsWith(Rewriter::run(scaledRelu(), forgets), "output 'y' is not a value"));
}

TEST(Rewriter, TakesAVeryLongChain) {
  constexpr int length = 100'000;
  Builder b;
  ValueId x = b.input("x", {2});
  for (int i = 0; i < length; ++i)
    x = b.named("same").op("Identity", {x});
  b.output("y", x);
  EXPECT_EQ(must(Rewriter::run(must(b.finish()), copyNode)).nodes().size(), length);
}

Graph flattenedPairs() {
  Dim rows = Dim::symbol("rows"), columns = Dim::symbol("columns");
  Builder b;
  ValueId x = b.input("x", {rows, columns});
  b.output("y", b.named("pairs").reshape(x, {floorDiv(rows * columns, 2), 2}));
  return must(b.finish());
}

TEST(BindDims, FixesInputsAndAttributes) {
  Graph partly = must(bindDims(flattenedPairs(), {{"columns", 6}}));
  EXPECT_EQ(partly.freeDims(), std::set<std::string>{"rows"});
  EXPECT_EQ(toText(must(bindDims(partly, {{"rows", 5}}))),
            "input 'x': float32[5, 6]\n"
            "'pairs': float32[15, 2] = Reshape('x', shape=[15, 2])\n"
            "output 'y' = 'pairs'\n");
}

TEST(BindDims, ChecksEveryNodeAgain) {
  for (const auto &[rows, message] : std::vector<std::pair<int64_t, std::string>>{
           {3, "Reshape 'pairs': shape [3, 3] cannot become [4, 2]"},
           {-1, "input 'x': shape [-1, 3] has a negative dimension"},
           {INT64_MAX, "past the limit"}})
    EXPECT_TRUE(failsWith(bindDims(flattenedPairs(), {{"rows", rows}, {"columns", 3}}), message));
}

} // namespace
} // namespace qc::test
