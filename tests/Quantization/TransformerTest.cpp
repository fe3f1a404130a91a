// Attention, caches, run-time scales, 4-bit weights and embedding tables.
#include "Network.h"

#include "qc/Onnx/Onnx.h"
#include "qc/Tensor/Codes.h"
#include "qc/Tensor/FusedRows.h"

namespace qc::test {
namespace {

const Node &firstOf(const Graph &graph, std::string_view op) {
  auto found = std::ranges::find_if(graph.nodes(), [&](const Node &node) { return node.is(op); });
  if (found == graph.nodes().end())
    throw std::runtime_error(concat("no ", op, " in\n", toText(graph)));
  return *found;
}

/// Also checks that neither the backend nor saving and loading changes a bit.
double fidelityOf(const Graph &quantized, const Graph &graph, const std::vector<Tensor> &inputs) {
  std::vector<Tensor> actual = run(quantized, inputs);
  EXPECT_EQ(run(quantized, inputs, {"cpu"}), actual);
  EXPECT_EQ(run(must(parseOnnx(must(serializeOnnx(quantized)))), inputs), actual);
  return sqnr(actual[0], run(graph, inputs)[0]);
}

ValueId project(Network &b, ValueId x) {
  return b.fullyConnected(x, b.floats({32, 32}, 0.3F), b.floats({32}, 0.1F));
}

ValueId heads(Network &b, ValueId x) {
  return b.transpose(b.reshape(project(b, x), {1, 6, 2, 16}), {0, 2, 1, 3});
}

ValueId normalize(Network &b, ValueId x) {
  return b.op("LayerNormalization", {x, b.floats({32}), b.floats({32})}, {{"axis", 2}});
}

ValueId selfAttention(Network &b, ValueId x) {
  Tensor mask = Tensor::of<float>({6}, {0, 0, 0, 0, -INFINITY, -3e38F});
  ValueId mixed = b.op("Attention", {heads(b, x), heads(b, x), heads(b, x), b.constant(mask)},
                       {{"scale", 0.25F}});
  return project(b, b.reshape(b.transpose(mixed, {0, 2, 1, 3}), {1, 6, 32}));
}

TEST(Transformer, RoundsOnlyWhatProductsRead) {
  Network b(1, {1, 6, 32});
  ValueId stream = normalize(b, b.x);
  b.end(normalize(b, b.add(stream, selfAttention(b, stream))));
  auto [graph, summary] = b.quantized();
  EXPECT_EQ(summary.int8MultiplyAdds, 4 * 6 * 32 * 32 + 6 * 6 * 32);
  EXPECT_EQ(summary.int16MultiplyAdds, 6 * 6 * 32);
  const Node &attention = firstOf(graph, "Attention");
  for (size_t i = 0; i < 4; ++i)
    EXPECT_EQ(graph.type(attention.operands[i]).isQuantized(), i < 3);
  EXPECT_TRUE(graph.type(firstOf(graph, "FullyConnected").result()).isQuantized());
  for (ValueId operand : firstOf(graph, "Add").operands)
    EXPECT_FALSE(graph.type(operand).isQuantized());
  EXPECT_GT(fidelityOf(graph, b.graph, {b.sample}), 35);
}

TEST(Transformer, HearsFaintKeysBesideALoudOne) {
  // Each of 199 keys has a thousandth of the first one's weight, and they alone have values.
  Network b(1, {1, 200, 2});
  for (int64_t i = 0; i < b.sample.size(); ++i)
    b.sample.mutableValues<float>()[i] = i == 0 || (i > 1 && i % 2 == 1) ? 1 : 0;
  ValueId query = b.fullyConnected(b.x, b.constant(Tensor::of<float>({2, 2}, {1, 1, 0, 0})));
  ValueId values = b.fullyConnected(b.x, b.constant(Tensor::of<float>({2, 2}, {0, 1, 0, 1})));
  b.end(b.op("Attention", {query, b.x, values}, {{"scale", 7.0F}}));
  EXPECT_GT(fidelityOf(b.quantized({.cpu = "haswell"}).graph, b.graph, {b.sample}), 30);
  for (const QuantizeOptions &options :
       {QuantizeOptions{.requireAll = true}, {.exportFor = ExportTarget::OnnxRuntime}})
    EXPECT_EQ(b.quantized(options).summary.int8Share(), 1);
}

TEST(Transformer, SurvivesLoudChannels) {
  Network b(2, {1, 6, 32});
  Tensor weights = b.random.floats({32, 32});
  for (size_t row = 0; row < 32; ++row) {
    b.sample.mutableValues<float>()[row % 6 * 32] = 100;
    weights.mutableValues<float>()[row * 32] = 0;
  }
  ValueId projected = b.fullyConnected(b.x, b.constant(weights));
  b.output("projected", projected);
  b.end(selfAttention(b, normalize(b, projected)));
  // Steps of 100 / 255 would give 14 dB.
  EXPECT_GT(fidelityOf(b.quantized().graph, b.graph, {b.sample}), 28);
}

TEST(Streams, QuietStepsKeepTheirPrecision) {
  Network b(2, {1, 32});
  b.output("y", b.add(b.fullyConnected(b.x, b.floats({32, 32})), b.input("state", {1, 32})));
  Graph graph = must(prepare(must(b.finish())));
  RunOptions streaming{.backend = "interpreter", .states = {{"y", "state"}}};
  std::vector<std::vector<Tensor>> steps(99, {b.sample});
  steps.push_back({b.random.floats({1, 32}, -1000, 1000)});
  Profile ranges = must(profile(graph, *samplesFromMemory(steps), {streaming}));
  Graph quantized = must(quantize(graph, ranges, {.states = streaming.states})).graph;
  EXPECT_GT(fidelityOf(quantized, graph, {b.sample, Tensor::of<float>({1, 32}, {})}), 35);
}

TEST(Transformer, KeepsCachesAsCodes) {
  Network b(3, {1, 1, 32});
  Shape past = {1, Dim::symbol("past"), 32};
  ValueId keys = b.concat({b.input("old keys", past), project(b, b.x)}, 1);
  ValueId values = b.concat({b.input("old values", past), project(b, b.x)}, 1);
  b.output("y", b.op("Attention", {project(b, b.x), keys, values}, {{"scale", 0.2F}}));
  b.output("keys", keys);
  b.output("values", values);
  Graph graph = must(prepare(must(b.finish())));
  RunOptions streaming{.backend = "interpreter",
                       .states = {{"keys", "old keys"}, {"values", "old values"}}};
  std::vector<std::vector<Tensor>> steps(8);
  for (std::vector<Tensor> &step : steps)
    step = {b.random.floats({1, 1, 32})};
  Profile ranges = must(profile(graph, *samplesFromMemory(steps), {streaming}));
  Graph quantized = must(quantize(graph, ranges, {.states = streaming.states})).graph;

  for (size_t i : {1, 2}) {
    const Node *last = quantized.producer(quantized.outputs()[i].value);
    ASSERT_TRUE(last->is("Dequantize"));
    const Node *append = quantized.producer(last->operands[0]);
    ASSERT_TRUE(append->is("Concat"));
    EXPECT_EQ(quantized.producer(append->operands[0])->operands[0], quantized.inputs()[i]);
    for (ValueId part : append->operands)
      EXPECT_EQ(quantized.type(part).quantization(),
                quantized.type(append->result()).quantization());
  }
  Runner exact = must(Runner::create(graph, streaming));
  Runner rounded = must(Runner::create(quantized, streaming));
  for (const std::vector<Tensor> &step : steps)
    EXPECT_GT(sqnr(must(rounded.run(step))[0], must(exact.run(step))[0]), 30);
  Graph plain = must(quantize(graph, ranges)).graph;
  EXPECT_TRUE(plain.producer(plain.outputs()[1].value)->is("Concat"));
}

TEST(DynamicQuantization, ScalesEachRowByItsLargest) {
  Network b(1, {4, 4});
  b.end(b.fullyConnected(b.x, b.floats({2, 4})));
  Graph graph = must(quantize(b.graph, {}, {.isDynamic = true})).graph;
  ASSERT_TRUE(graph.addOutput("codes", firstOf(graph, "FullyConnected").operands[0]));
  ASSERT_TRUE(graph.addOutput("scales", firstOf(graph, "Where").result()));
  for (const char *backend : {"interpreter", "cpu", "vulkan"}) {
    std::vector<Tensor> results = run(
        graph, {Tensor::of<float>({4, 4}, {-10, -3, 5, 2, 5, 21, -3, 0, 0x1p-122F, -0x1p-124F})},
        {backend});
    EXPECT_EQ(results[1].toVector<int>(),
              std::vector({-127, -38, 64, 25, 30, 127, -18, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(results[2].toVector<float>(), Floats({10.0F / 127, 21.0F / 127, 1, 1}));
  }
}

TEST(DynamicQuantization, ServesEveryProductWithNoProfile) {
  Network b(1, {2, 4, 6, 6});
  ValueId x = b.fullyConnected(b.layer(b.x, 4, 3), b.floats({6, 6}), b.floats({6}));
  b.end(b.matMul(x, b.matMul(b.x, b.floats({4, 6, 3}))));
  auto [graph, summary] = must(quantize(b.graph, {}, {.isDynamic = true}));
  EXPECT_EQ(summary.int8Share(), 1);
  EXPECT_GT(fidelityOf(graph, b.graph, {b.sample}), 35);
  EXPECT_GT(fidelityOf(graph, b.graph, {b.random.floats({2, 4, 6, 6}, -900, 900)}), 35);
}

TEST(FourBitWeights, HaveAScaleForEachBlock) {
  Network b(1, {1, 5, 72});
  Tensor weights = b.random.floats({19, 72});
  for (int64_t i = 0; i < weights.size(); ++i)
    weights.mutableValues<float>()[i] *= i % 72 < 32 ? 1e-3F : 1;
  b.end(b.fullyConnected(b.x, b.constant(weights), b.floats({19})));
  for (int64_t blockSize : {0, 8}) {
    Graph graph =
        b.quantized({.isDynamic = blockSize == 8, .weightBits = 4, .blockSize = blockSize}).graph;
    const Tensor &codes = *graph.constant(firstOf(graph, "FullyConnected").operands[1]);
    EXPECT_TRUE(codes.type().quantization().isFourBit);
    EXPECT_EQ(codes.type().quantization().scales.size(), 19 * (blockSize == 8 ? 9 : 3));
    Tensor decoded = dequantizeTensor(codes);
    for (int64_t i = 0; i < weights.size(); ++i)
      ASSERT_NEAR(decoded.values<float>()[i], weights.values<float>()[i], i % 72 < 32 ? 2e-4 : 0.2);
    EXPECT_GT(fidelityOf(graph, b.graph, {b.sample}), 20);
  }
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.weightBits = 3}), "4, 8 or 16"));
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.blockSize = 32}), "only 4-bit"));
  EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.weightBits = 4, .blockSize = 12}), "of 8"));
}

TEST(FusedRows, HoldCodesThenScaleAndMinimum) {
  Tensor row = Tensor::of<float>({1, 3}, {-1, 14, 2});
  EXPECT_EQ(must(encodeFusedRows(row, {3, 4, ElemKind::Float16})).toVector<int>(),
            std::vector({0xf0, 0x03, 0x00, 0x3c, 0x00, 0xbc}));
  row = Tensor::of<float>({1, 3}, {2, 257, 9});
  EXPECT_EQ(must(encodeFusedRows(row, {3})).toVector<int>(),
            std::vector({0, 255, 7, 0, 0, 0x80, 0x3f, 0, 0, 0, 0x40}));
  EXPECT_TRUE(failsWith(encodeFusedRows(Tensor::of<float>({1, 1}, {NAN}), {1}), "row 0"));
  EXPECT_TRUE(failsWith(decodeFusedRows(row, {3}), "not uint8"));
}

TEST(FusedRows, KeepSixConsecutiveIntegers) {
  Floats values;
  for (int start = -7; start <= 8; ++start)
    for (int i = 0; i < 6; ++i)
      values.push_back(static_cast<float>(start + i));
  for (int64_t bits : {4, 8})
    for (ElemKind kind : {ElemKind::Float16, ElemKind::Float32}) {
      Tensor rows = must(encodeFusedRows(Tensor::of({16, 6}, values), {6, bits, kind}));
      Floats decoded = must(decodeFusedRows(rows, {6, bits, kind})).toVector<float>();
      for (size_t i = 0; i < values.size(); ++i)
        EXPECT_NEAR(decoded[i], values[i], 0.02);
    }
}

TEST(Embedding, LargeTablesArePackedByRow) {
  Random random(1);
  Builder b;
  ValueId rows = b.op("Gather", {b.constant(random.floats({2000, 33})),
                                 b.input("tokens", {2, 9}, ElemKind::Int64)});
  b.output("y", b.fullyConnected(rows, b.constant(random.floats({8, 33}))));
  Graph graph = must(prepare(must(b.finish())));
  Tensor tokens = random.integers(Type(ElemKind::Int64, {2, 9}), -2000, 1999);
  Profile ranges = must(profile(graph, *samplesFromMemory({{tokens}}), {{"interpreter"}}));
  for (int bits : {8, 4}) {
    Graph packed = must(quantize(graph, ranges, {.weightBits = bits})).graph;
    EXPECT_EQ(packed.type(firstOf(packed, "GatherFusedRows").operands[0]),
              Type(ElemKind::UInt8, {2000, bits == 8 ? 33 + 8 : 17 + 4}));
    EXPECT_GT(fidelityOf(packed, graph, {tokens}), bits == 8 ? 38 : 17);
  }
  EXPECT_TRUE(
      must(quantize(graph, ranges, {.keepFloat = {"op:Gather"}})).graph.nodes()[0].is("Gather"));
}

TEST(Embedding, ABagReadsPackedRows) {
  Random random(1);
  Builder b;
  b.output("y", b.op("EmbeddingBag", {b.constant(random.floats({4096, 16})),
                                      b.input("tokens", {5}, ElemKind::Int64),
                                      b.constant(Tensor::of<int64_t>({2}, {2, 3}))}));
  Graph graph = must(prepare(must(b.finish())));
  Graph packed = must(quantize(graph, {})).graph;
  EXPECT_EQ(packed.type(firstOf(packed, "GatherFusedRows").operands[0]).kind(), ElemKind::UInt8);
  EXPECT_GT(fidelityOf(packed, graph, {random.integers(Type(ElemKind::Int64, {5}), 0, 4095)}), 40);
}

} // namespace
} // namespace qc::test
