// Each set of shaders on the sizes that bring out its forms, and what the launcher makes of them.
#include "RandomGraph.h"
#include "Trial.h"
#include "qc/Backends/Vulkan.h"

#include <spirv-tools/libspirv.hpp>

#include <cmath>
#include <numeric>
#include <thread>

namespace qc::test {
namespace {

using enum ElemKind;

RunOptions withShaders(const std::string &name) { return {"vulkan", {.device = ":" + name}}; }

Tensor codes(Random &random, const Extents &extents, int32_t offset, ElemKind kind = Int8) {
  return random.integers(Type(Quantization::perTensor(kind, 0.01F, offset), shapeOf(extents)));
}

/// Products that are large enough for shared memory, with tails on every side, and one that is
/// split.
struct LargeProducts {
  Graph graph;
  std::vector<Tensor> inputs;

  LargeProducts() {
    Random random(1);
    Builder b;
    auto given = [&](const Tensor &tensor) {
      inputs.push_back(tensor);
      return b.input(concat("x", inputs.size()), tensor.type());
    };
    Quantization result = Quantization::perTensor(Int8, 0.2F, 3);
    ValueId image = given(codes(random, {2, 20, 81, 79}, 77, UInt8));
    ValueId filters = b.constant(codes(random, {100, 20, 3, 3}, 0));
    b.output("window", b.quantized(result).conv(image, filters, {}, {.pads = {1, 1, 0, 1}}));
    b.output("wide", b.fullyConnected(given(codes(random, {2100, 40}, -5)),
                                      b.constant(codes(random, {2001, 40}, 0))));
    Tensor narrow =
        random.integers(Type(Quantization::perTensor(Int8, 0.01F, 0), {530, 600}), 90, 127);
    b.output("words",
             b.fullyConnected(given(codes(random, {1000, 600}, 300, Int16)), b.constant(narrow)));
    b.output("both", b.conv(given(codes(random, {1, 3, 100, 100}, 1000, UInt16)),
                            b.constant(codes(random, {60, 3, 5, 5}, 0, Int16)), {},
                            {.pads = {2, 2, 2, 2}}));
    Quantization blocks{Int8,
                        random.floats({50 * 19}, 0.001F, 0.01F).toVector<float>(),
                        std::vector<int32_t>(50 * 19),
                        1,
                        32,
                        true,
                        true};
    b.output("blocks",
             b.fullyConnected(given(codes(random, {2, 600}, 9)),
                              b.constant(random.integers(Type(blocks, {50, 600}), -8, 7))));
    ValueId left = given(codes(random, {3, 500, 70}, -128));
    ValueId right = given(codes(random, {3, 70, 700}, 31));
    b.output("computed", b.quantized(result).matMul(left, right));
    b.output("deep", b.fullyConnected(given(codes(random, {3, 5000}, 9)),
                                      b.constant(codes(random, {10, 5000}, 0))));
    graph = must(b.finish());
  }
};

class EachShaderSet : public testing::TestWithParam<std::string> {};

/// Only the sets that this machine's device can run.
class EachUsableShaderSet : public EachShaderSet {
protected:
  void SetUp() override {
    Builder b;
    b.output("y", b.relu(b.input("x", {1})));
    if (failsWith(Runner::create(must(b.finish()), setup), "cannot run the shaders"))
      GTEST_SKIP() << "the device cannot run them";
  }

  RunOptions setup = withShaders(GetParam());
};

TEST_P(EachShaderSet, PassesTheValidator) {
  spvtools::SpirvTools validator(SPV_ENV_VULKAN_1_2);
  validator.SetMessageConsumer([](spv_message_level_t, const char *, const spv_position_t &,
                                  const char *message) { ADD_FAILURE() << message; });
  std::vector graphs = {LargeProducts().graph};
  for (int seed = 0; seed < 10; ++seed)
    graphs.push_back(makeRandomGraph(seed, seed % 4 != 0).graph);
  for (const Graph &graph : graphs)
    for (const VulkanShader &shader : must(compileToShaders(graph, GetParam())))
      EXPECT_TRUE(validator.Validate(shader.spirv)) << shader.glsl;
}

TEST_P(EachShaderSet, UsesWhatItsDevicesHave) {
  constexpr uint32_t opSDot = 4450;
  constexpr uint32_t opCooperativeMatrixMulAddNv = 5361;
  std::string algorithms;
  std::set<uint32_t> ops;
  for (const VulkanShader &shader : must(compileToShaders(LargeProducts().graph, GetParam()))) {
    algorithms += shader.algorithm + "\n";
    for (size_t word = 5; word < shader.spirv.size(); word += shader.spirv[word] >> 16)
      ops.insert(shader.spirv[word] & 0xffff);
  }
  EXPECT_EQ(ops.contains(opSDot), GetParam() == "dots" || GetParam() == "matrices");
  EXPECT_EQ(ops.contains(opCooperativeMatrixMulAddNv), GetParam() == "matrices");
  EXPECT_EQ(algorithms.find("blocks") != std::string::npos, GetParam() != "processor");
  EXPECT_EQ(algorithms.find("parts") != std::string::npos, GetParam() != "processor");
}

TEST_P(EachUsableShaderSet, GivesTheCpusBytesForLargeProducts) {
  auto [graph, inputs] = LargeProducts();
  std::vector<Tensor> expected = run(graph, inputs, {"cpu"});
  std::vector<Tensor> actual = run(graph, inputs, setup);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(hasSameBytes(actual[i], expected[i])) << graph.outputs()[i].name;
}

TEST_P(EachUsableShaderSet, FinishesLoopsThatNeedSeveralLaunches) {
  constexpr int64_t length = 1'200'000;
  Random random(2);
  Tensor counts = random.integers(Type(Int32, {length}), -9, 9);
  std::vector<int32_t> totals = counts.toVector<int32_t>();
  std::partial_sum(totals.begin(), totals.end(), totals.begin());
  Trial t;
  ValueId x = t.given(counts);
  Attributes whole = {{"axes", Ints{0}}};
  t.expectBytes(t.op("ReduceSum", {x}, whole), Tensor::of<int32_t>({1}, {totals.back()}));
  t.expectBytes(t.op("ReduceSum", {t.op("Cast", {x}, {{"to", "float32"}})}, whole),
                Tensor::of({1}, std::vector{static_cast<float>(totals.back())}));
  Tensor start = counts.withType(Type(Int32, {70'000}));
  t.expectBytes(t.op("CumSum", {t.given(start)}, {{"axis", 0}}), Tensor::of({70'000}, totals));
  Tensor row = codes(random, {1, 300'000}, 7);
  Tensor weights = codes(random, {2, 300'000}, 0);
  t.expect(t.fullyConnected(t.given(row), t.constant(weights)), linear(row, weights), {1e-5});
  t.check({setup});
}

/// The centered rows are an output too, so they cannot stay in shared memory alone.
Graph normalizations(const Dim &rows, const Dim &length, int64_t width) {
  Random random(6);
  Builder b;
  ValueId x = b.input("x", {2, rows, width});
  ValueId scale = b.constant(random.floats({width}));
  ValueId centered = b.sub(x, b.mean(x, {2}));
  ValueId normal = b.op("RMSNormalization", {centered, scale}, {{"axis", 2}});
  b.output("centered", centered);
  b.output("codes", b.quantize(normal, Quantization::perTensor(Int8, 0.02F, 3)));
  b.output("weights", b.softmax(b.input("scores", {rows, length}), 1));
  return must(b.finish());
}

TEST_P(EachUsableShaderSet, NormalizesARowInOneDispatch) {
  Random random(7);
  for (int64_t width : {33, 768}) {
    Graph graph =
        normalizations(Dim::symbol("rows", {0, 9}), Dim::symbol("length", {0, 300}), width);
    int chains = 0;
    for (const VulkanShader &shader : must(compileToShaders(graph, GetParam()))) {
      EXPECT_FALSE(shader.algorithm.starts_with("reduction"));
      chains += shader.algorithm.starts_with("rows");
    }
    EXPECT_EQ(chains, 2);
    Runner runner = must(Runner::create(graph, setup));
    for (auto [rows, length] : {std::pair(9, 300), {1, 1}, {0, 5}, {3, 0}, {5, 47}}) {
      std::vector inputs = {random.floats({2, rows, width}), random.floats({rows, length}, -9, 9)};
      EXPECT_EQ(must(runner.run(inputs)), run(graph, inputs)) << rows << " rows of " << length;
    }
  }
}

TEST_P(EachUsableShaderSet, SplitsLongReductionsAndKeepsTheirOrder) {
  Random random(8);
  Builder b;
  ValueId x = b.input("x", {2, 3, Dim::symbol("length", {0, 40'000})});
  for (const char *op : {"ReduceMax", "ReduceMin"})
    for (const Ints &axes : {Ints{2}, Ints{0, 1, 2}, Ints{0, 2}})
      b.output(concat(op, join(axes)), b.op(op, {x}, {{"axes", axes}}));
  Graph graph = must(b.finish());
  Runner runner = must(Runner::create(graph, setup));
  for (int64_t length : {39'999, 7, 0}) {
    // Which zero wins a tie shows the order.
    std::vector inputs = {random.floats({2, 3, length})};
    EXPECT_EQ(must(runner.run(inputs)), run(graph, inputs));
    for (float &value : inputs[0].mutableValues<float>())
      value = random.pick({0.0F, -0.0F, NAN});
    EXPECT_EQ(must(runner.run(inputs)), run(graph, inputs));
  }
}

TEST(Vulkan, ChoosesAProductsShaderByThePresentSizes) {
  Random random(9);
  Builder b;
  Type rows(Quantization::perTensor(Int8, 0.01F, 4), {Dim::symbol("n", {1, 4096}), 32});
  b.output("y", b.fullyConnected(b.input("x", rows), b.constant(codes(random, {1024, 32}, 0))));
  Graph graph = must(b.finish());
  Runner runner = must(Runner::create(graph, withShaders("dots")));
  for (auto [count, algorithm] : {std::pair(3, "tiles"), {1100, "64x64"}, {4000, "128x128"}}) {
    std::vector inputs = {codes(random, {count, 32}, 4)};
    EXPECT_EQ(must(runner.run(inputs)), run(graph, inputs, {"cpu"}));
    std::vector<KernelTime> kernels = must(runner.runTimed(inputs));
    std::erase_if(kernels, [](const KernelTime &kernel) { return kernel.multiplyAdds == 0; });
    ASSERT_EQ(kernels.size(), 1);
    EXPECT_NE(kernels[0].algorithm.find(algorithm), std::string::npos) << kernels[0].algorithm;
  }
}

INSTANTIATE_TEST_SUITE_P(Vulkan, EachShaderSet, testing::ValuesIn(shaderSets()),
                         [](const auto &set) { return set.param; });
INSTANTIATE_TEST_SUITE_P(Vulkan, EachUsableShaderSet, testing::ValuesIn(shaderSets()),
                         [](const auto &set) { return set.param; });

TEST(Vulkan, LaunchesMoreWorkgroupsThanOneDispatchTakes) {
  constexpr int64_t count = 65535 * 128 + 1001;
  Tensor x = Random(3).integers(Type(Int8, {count}), -100, 100);
  Tensor negated = x;
  for (int8_t &value : negated.mutableValues<int8_t>())
    value = static_cast<int8_t>(-value);
  Trial t;
  t.expectBytes(t.op("Neg", {t.given(x)}), negated);
  t.check({{"vulkan"}});
}

TEST(Vulkan, PutsBarriersOnlyBeforeLaunchesThatDependOnOthers) {
  Random random(4);
  Builder b;
  ValueId x = b.relu(b.input("x", {8, 32}));
  auto layer = [&](ValueId from) { return b.matMul(from, b.constant(random.floats({32, 32}))); };
  ValueIds branches = {layer(x), layer(x), layer(x)};
  b.output("y", b.matMul(b.matMul(branches[0], b.transpose(branches[1], {1, 0})), branches[2]));
  std::vector<bool> barriers;
  for (const VulkanShader &shader : must(compileToShaders(must(b.finish()), "portable")))
    barriers.push_back(shader.needsBarrier);
  EXPECT_EQ(barriers, (std::vector{false, true, false, false, true, true}));
}

TEST(Vulkan, TakesOneDispatchForEachConvolutionOfAResidualNetwork) {
  Random random(10);
  Builder b;
  Quantization grid = Quantization::perTensor(Int8, 0.05F, -128);
  auto layer = [&](ValueId from, int64_t side) {
    Tensor weights = codes(random, {16, 16, side, side}, 0);
    return b.conv(from, b.constant(weights), {}, {.pads = Ints(4, side / 2)});
  };
  ValueId x = b.quantize(b.input("x", {1, 16, 9, 9}), grid);
  for (int block = 0; block < 3; ++block) {
    ValueId inner = layer(b.quantize(b.relu(layer(x, 3)), grid), 1);
    x = b.quantize(b.relu(b.add(inner, b.dequantize(x))), grid);
  }
  b.output("y", b.dequantize(x));
  // And one that quantizes the input.
  EXPECT_EQ(must(compileToShaders(must(b.finish()), "dots")).size(), 3 * 2 + 1);
}

TEST(Vulkan, NamesTheNodesThatNeedTheHost) {
  Builder b;
  ValueId x = b.input("x", {Dim::symbol("n", {1, 9})});
  b.output("sorted", b.op("TopK", {x}, {{"axis", 0}, {"k", Shape{1}}}));
  b.output("picked", b.op("Gather", {x, b.input("i", {}, Int64)}, {{"axis", 0}}));
  b.output("found", b.named("finder").op("NonZero", {x}, {{"count_name", "count"}}));
  Placing placing = must(Runner::create(must(b.finish()), {"vulkan"})).placing();
  EXPECT_FALSE(placing.device.empty());
  EXPECT_EQ(placing.hostNodes, std::vector<std::string>{"NonZero 'finder'"});
}

TEST(Vulkan, TimesEachKernel) {
  Random random(5);
  Builder b;
  ValueId x = b.input("x", {Dim::symbol("n", {1, 64}), 24});
  b.output("y", b.named("y").matMul(x, b.constant(random.floats({24, 40}))));
  Runner runner = must(Runner::create(must(b.finish()), {"vulkan"}));
  KernelTime product = must(runner.runTimed(std::vector{random.floats({5, 24})})).back();
  EXPECT_EQ(product.multiplyAdds, 5 * 24 * 40);
  EXPECT_EQ(product.results, std::vector<std::string>{"y"});
  EXPECT_GT(product.seconds, 0);
}

TEST(Vulkan, RunsOnOneDeviceFromSeveralThreads) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int seed = 0; seed < 3; ++seed)
    threads.emplace_back([seed] {
      auto [graph, inputs] = makeRandomGraph(seed, true);
      std::vector<Tensor> expected = run(graph, inputs);
      Runner runner = must(Runner::create(graph, {"vulkan"}));
      for (int turn = 0; turn < 20; ++turn)
        EXPECT_EQ(must(runner.run(inputs)), expected);
    });
}

TEST(Vulkan, RefusesWhatItCannotServe) {
  auto create = [](int64_t length, const std::string &device) {
    Builder b;
    b.output("y", b.relu(b.input("x", {length})));
    return Runner::create(must(b.finish()), {"vulkan", {.device = device}});
  };
  EXPECT_TRUE(
      failsWith(create(1, "no such"), "there is no Vulkan device 'no such'; the devices are 0: "));
  EXPECT_TRUE(failsWith(create(1, ":quick"), "there are no shaders called 'quick'"));
  EXPECT_TRUE(failsWith(create(1 << 30, ""), "past the Vulkan backend's limit of 2 GiB"));
  EXPECT_TRUE(create(1, must(listVulkanDevices()).at(0).name));
}

} // namespace
} // namespace qc::test
