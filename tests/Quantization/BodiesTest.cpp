// Preparing, profiling and quantizing inside branches and loops, past selections, and in float16.
#include "Network.h"

#include "qc/Quantization/Fidelity.h"

namespace qc::test {
namespace {

const Shape row = {1, 16};
const Shape matrix = {16, 16};

/// Every such body has the same names.
std::shared_ptr<const Graph> branch(float gain) {
  Builder b;
  ValueId x = b.input("x", row);
  ValueId weights = b.input("weights", matrix);
  b.output("y", b.matMul(b.mul(x, b.scalar(gain)), weights));
  return std::make_shared<const Graph>(must(b.finish()));
}

ValueId choose(Network &b, ValueId condition) {
  return b.node({.op = "If",
                 .operands = {condition, b.x, b.floats({16, 16})},
                 .bodies = {branch(1000), branch(0.001F)}});
}

ValueId isPositive(Network &b) {
  return b.op("Greater", {b.mean(b.x, {0, 1}, false), b.scalar(0)});
}

TEST(Bodies, ABranchThatNoSampleTookStaysFloat) {
  Network b(1, {1, 16});
  b.sample = b.random.floats({1, 16}, 0, 1);
  b.end(choose(b, isPositive(b)));
  auto [graph, summary] = b.quantized();
  const Bodies &bodies = graph.nodes().back().bodies;
  EXPECT_TRUE(bodies[0]->hasQuantizedValues());
  EXPECT_FALSE(bodies[1]->hasQuantizedValues());
  ASSERT_EQ(summary.leftInFloat.size(), 1);
  EXPECT_EQ(summary.leftInFloat[0].reason, "no sample reached it");
  EXPECT_EQ(b.quantized({.isDynamic = true}).summary.int8Share(), 1);
  EXPECT_EQ(b.quantized({.keepFloat = {"op:If"}}).summary.int8Share(), 0);

  Tensor negative = b.random.floats({1, 16}, -1, 0);
  b.recorded = must(profile(b.graph, *samplesFromMemory({{b.sample}, {negative}})));
  EXPECT_EQ(b.quantized().summary.int8Share(), 1);
  for (const Tensor &x : {b.sample, negative})
    EXPECT_GT(sqnr(run(b.quantized().graph, {x})[0], run(b.graph, {x})[0]), 35);
}

TEST(Bodies, AConstantConditionLeavesOneBranch) {
  Network b(1, {1, 16});
  b.output("y", choose(b, b.constant(Tensor::scalar(false))));
  Graph before = must(b.finish());
  Graph after = must(prepare(before));
  EXPECT_TRUE(after.nodes().back().is("FullyConnected"));
  EXPECT_GT(sqnr(run(after, {b.sample})[0], run(before, {b.sample})[0]), 100);
}

TEST(Bodies, ALoopMultipliesInIntegers) {
  Builder body;
  body.input("round", {}, ElemKind::Int64);
  ValueId state = body.input("x", row);
  ValueId next = body.op("Tanh", {body.matMul(state, body.input("weights", matrix))});
  body.output("goes on", body.constant(Tensor::scalar(true)));
  body.output("next", next);
  Network b(1, {1, 16});
  b.end(b.node({.op = "Loop",
                .operands = {b.constant(Tensor::scalar(true)), b.x, b.floats({16, 16}, 0.4F)},
                .attributes = {{"carried", 1}, {"trips", Shape{3}}},
                .bodies = {std::make_shared<const Graph>(must(body.finish()))}}));
  EXPECT_EQ(toText(must(prepare(b.graph))), toText(b.graph));
  auto [graph, summary] = b.quantized();
  EXPECT_EQ(summary.int8MultiplyAdds, 3 * 16 * 16);
  checkIntegerKernels(*graph.nodes().back().bodies[0]);
  std::vector<Tensor> actual = run(graph, {b.sample});
  EXPECT_EQ(run(graph, {b.sample}, {"cpu"}), actual);
  EXPECT_GT(sqnr(actual[0], run(b.graph, {b.sample})[0]), 30);
}

TEST(Selections, AreProfiledAndQuantizedThrough) {
  Network b(1, {12, 16});
  ValueId hidden = b.fullyConnected(b.x, b.floats({16, 16}));
  ValueId isKept = b.op("Greater", {b.mean(b.x, {1}, false), b.scalar(0)});
  ValueId found = b.op("NonZero", {isKept}, {{"count_name", "kept"}});
  ValueId rows = b.op("Gather", {hidden, b.reshape(found, {b.type(found).dim(1)})});
  ValueId best = b.op("TopK", {rows}, {{"axis", 1}, {"k", Shape{8}}});
  b.output("positions", b.result(best, 1));
  b.end(b.fullyConnected(best, b.floats({4, 8})));
  auto [graph, summary] = b.quantized();
  EXPECT_EQ(summary.int8Share(), 1);
  checkIntegerKernels(graph);
  for (const Node &node : graph.nodes())
    EXPECT_FALSE(node.is("TopK") && graph.type(node.operands[0]).isQuantized());
  EXPECT_EQ(run(graph, {b.sample}, {"cpu"}), run(graph, {b.sample}));
  EXPECT_GT(must(measureFidelity(b.graph, graph, *samplesFromMemory({{b.sample}})))[1].sqnr, 30);
}

TEST(Selections, WhatOnlyOneModelSelectsCountsAsError) {
  auto positionsAbove = [](float threshold) {
    Builder b;
    ValueId isKept = b.op("Greater", {b.input("x", {4}), b.scalar(threshold)});
    b.output("y", b.op("NonZero", {isKept}, {{"count_name", "kept"}}));
    return must(b.finish());
  };
  auto samples = samplesFromMemory({{Tensor::of<float>({4}, {0, 5, 5, 1})}});
  EXPECT_DOUBLE_EQ(must(measureFidelity(positionsAbove(0), positionsAbove(2), *samples))[0].sqnr,
                   10 * std::log10((1.0 + 4 + 9) / 9));
}

TEST(Float16, IsQuantizedBetweenItsOwnInputsAndOutputs) {
  Random random(1);
  auto halves = [&](const Extents &shape) {
    return Tensor::of(shape, random.floats(shape).toVector<Half>());
  };
  Builder b;
  ValueId x = b.input("x", row, ElemKind::Float16);
  ValueId hidden = b.relu(b.matMul(x, b.constant(halves({16, 16}))));
  b.output("y", b.matMul(hidden, b.constant(halves({16, 16}))));
  Graph graph = must(prepare(must(b.finish())));
  auto samples = samplesFromMemory({{halves({1, 16})}});
  auto [quantized, summary] = must(quantize(graph, must(profile(graph, *samples))));
  EXPECT_EQ(summary.int8Share(), 1);
  EXPECT_EQ(quantized.type(quantized.outputs()[0].value), Type(ElemKind::Float16, row));
  EXPECT_GT(must(measureFidelity(graph, quantized, *samples))[0].sqnr, 30);
}

} // namespace
} // namespace qc::test
