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

} // namespace
} // namespace qc::test
