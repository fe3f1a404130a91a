// The text and Graphviz dumps.
#include "qc/Graph/Printer.h"
#include "Testing.h"

namespace qc::test {
namespace {

Graph pooling() {
  Builder b;
  ValueId x = b.input("x", {Dim::symbol("n"), 1, 4});
  ValueId pooled = b.named("pooled").maxPool(x, {2}, {.strides = {2}});
  ValueId half = b.constant(Tensor::scalar(0.5F), "half");
  Quantization grid = Quantization::perTensor(ElemKind::UInt8, 0.25F, 3);
  b.output("y", b.named("scaled").quantized(grid).mul(pooled, half));
  return must(b.finish());
}

TEST(Printer, TextLeavesOutDefaults) {
  EXPECT_EQ(toText(pooling()),
            "input 'x': float32[n, 1, 4]\n"
            "constant 'half': float32[]\n"
            "'pooled': float32[n, 1, 2] = MaxPool('x', strides=[2], kernel_shape=[2])\n"
            "'scaled': uint8<0.25, 3>[n, 1, 2] = Mul('pooled', 'half')\n"
            "output 'y' = 'scaled'\n");
}

TEST(Printer, GraphvizLabelsEdgesWithTypes) {
  EXPECT_EQ(toGraphviz(pooling()), R"(digraph {
  node [shape=box];
  v0 [shape=ellipse, label="'x'"];
  v2 [shape=plaintext, label="'half'"];
  n0 [label="MaxPool 'pooled'\nstrides=[2]\nkernel_shape=[2]"];
  v0 -> n0 [label="float32[n, 1, 4]"];
  n1 [label="Mul 'scaled'"];
  n0 -> n1 [label="float32[n, 1, 2]"];
  v2 -> n1 [label="float32[]"];
  o0 [shape=ellipse, label="'y'"];
  n1 -> o0 [label="uint8<0.25, 3>[n, 1, 2]"];
}
)");
}

/// Everything in it that a user can name is called `name`.
Graph namedThroughout(const std::string &name) {
  Builder b;
  Shape shape = {Dim::symbol(name)};
  ValueId sum = b.add(b.input(name, shape), b.constant(Tensor::scalar(1.0F), name));
  b.output(name, b.node({"Reshape", {sum}, {{"shape", shape}}, name, {name}}));
  return must(b.finish());
}

/// What Graphviz reads as syntax: the text outside its strings.
std::string syntaxOf(const std::string &dot) {
  std::string syntax;
  bool isInString = false;
  for (size_t i = 0; i < dot.size(); ++i) {
    if (isInString && dot[i] == '\\')
      ++i;
    else if (dot[i] == '"')
      isInString = !isInString;
    else if (!isInString)
      syntax += dot[i];
  }
  return syntax;
}

std::string controlCharactersOf(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return letter >= ' '; });
  return text;
}

TEST(Printer, NamesStayText) {
  Graph plain = namedThroughout("x");
  for (const std::string &name :
       std::vector<std::string>{"a\"]; v0 -> v0 [label=\"", "ends with \\", "\\\"", "two\nlines",
                                "\r\x1b[2J", std::string("a\0b", 3), "<b>&quot;</b>", "größe"}) {
    SCOPED_TRACE(quote(name));
    Graph graph = namedThroughout(name);
    EXPECT_EQ(syntaxOf(toGraphviz(graph)), syntaxOf(toGraphviz(plain)));
    for (auto dump : {toText, toGraphviz})
      EXPECT_EQ(controlCharactersOf(dump(graph)), controlCharactersOf(dump(plain)));
  }
  EXPECT_NE(toGraphviz(namedThroughout("&lt;")).find("'&amp;lt;'"), std::string::npos);
}

} // namespace
} // namespace qc::test
