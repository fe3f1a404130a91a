// Depthwise convolutions, products with computed weights, transposing maps and tile loops: each
// fast form is taken where it should be, and gives the interpreter's bytes.
#include "CpuForms.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

const Setups widths = {{"interpreter"}, on("nehalem", 2), on("haswell"), on("cascadelake", 3)};

testing::AssertionResult mentions(const std::string &algorithms, std::string_view part) {
  if (algorithms.find(part) == std::string::npos)
    return testing::AssertionFailure() << "'" << part << "' is not among\n" << algorithms;
  return testing::AssertionSuccess();
}

/// Each element is the lowest code or the highest, or, in every other stretch, any code.
Tensor harshCodes(const Quantization &grid, const Extents &extents, Random &random) {
  Tensor codes = random.integers(Type(grid, shapeOf(extents)));
  visitKind(grid.storage, [&]<typename T>(T) {
    std::span<T> values = codes.mutableValues<T>();
    for (size_t i = 0; i < values.size(); ++i)
      if (size_t part = 4 * i / values.size(); part < 3)
        values[i] =
            static_cast<T>(part == 0 || (part == 1 && random.chance()) ? lowestOf(grid.storage)
                                                                       : highestOf(grid.storage));
  });
  return codes;
}

struct DepthwiseLayer {
  Extents input, kernel;
  Ints strides, dilations;
  std::string algorithm = "depthwise by pairs";
  Quantization inputGrid = unscaled(UInt8, 77), weightGrid = unscaled(Int8);
};

TEST(Depthwise, IsExact) {
  Random random(1);
  for (const DepthwiseLayer &layer : std::vector<DepthwiseLayer>{
           {{1, 40, 9, 37}, {3, 3}, {1, 1}, {1, 1}},
           {{2, 16, 13, 14}, {3, 3}, {2, 2}, {1, 1}},
           {{1, 33, 7, 7}, {5, 5}, {1, 1}, {1, 1}},
           {{1, 24, 12, 15}, {5, 5}, {2, 2}, {1, 1}},
           {{1, 8, 9, 10}, {7, 7}, {1, 2}, {1, 1}},
           {{1, 17, 12, 21}, {2, 4}, {1, 3}, {2, 2}},
           {{1, 16, 9, 20}, {3, 3}, {1, 1}, {6, 6}},
           {{1, 16, 9, 2}, {5, 1}, {1, 1}, {1, 1}},
           {{2, 19, 70}, {31}, {1}, {1}},
           {{1, 16, 4, 5, 6}, {3, 3, 3}, {1, 1, 2}, {1, 1, 1}},
           {{1, 16, 6, 6}, {3, 3}, {1, 1}, {1, 1}, "depthwise by pairs", unscaled(Int16, -32768)},
           {{1, 16, 6, 6}, {5, 5}, {1, 1}, {1, 1}, "depthwise by pairs", unscaled(UInt16, 300)},
           {{1, 16, 6, 6},
            {3, 3},
            {1, 1},
            {1, 1},
            "depthwise by pairs",
            unscaled(Int8, 5),
            unscaled(Int16)},
           {{1, 5, 6, 6}, {3, 3}, {1, 1}, {1, 1}, "by taps, int32", unscaled(Int16, 1000)},
           {{1, 19, 6, 6},
            {3, 3},
            {2, 1},
            {1, 1},
            "by taps, float64",
            unscaled(Int16, 32767),
            unscaled(Int16)},
           {{1, 16, 6, 6},
            {3, 3},
            {1, 1},
            {1, 1},
            "by taps, float64",
            unscaled(UInt8),
            unscaled(Int16, 9)}}) {
    SCOPED_TRACE(concat(join(layer.input), " by ", join(layer.kernel)));
    int64_t channels = layer.input[1];
    Extents shape = layer.kernel;
    shape.insert(shape.begin(), {channels, 1});
    Window window{layer.strides, {}, layer.dilations};
    for (size_t i = 0; i < 2 * layer.kernel.size(); ++i)
      window.pads.push_back(layer.kernel[i % layer.kernel.size()] / 2 *
                            layer.dilations[i % layer.kernel.size()]);
    Tensor x = harshCodes(layer.inputGrid, layer.input, random);
    Tensor w = harshCodes(layer.weightGrid, shape, random);
    Tensor bias = random.integers(Type(unscaled(Int32), {channels}), -9999, 9999);
    Array sums = convolved(x, w, window, channels);
    Trial t;
    ValueId input = t.given(x);
    t.expect(t.conv(input, t.constant(w), {}, window, channels), sums);
    t.expect(t.quantized(Quantization::perTensor(Int8, 300, 3))
                 .conv(input, t.constant(w), t.constant(bias), window, channels),
             withBias(sums, bias, 1));
    t.check(widths);
    EXPECT_TRUE(mentions(t.algorithms(on("haswell")), layer.algorithm));
  }
}

TEST(ComputedWeights, AreExactInEveryForm) {
  struct Case {
    int64_t rows, depth, columns;
    Quantization input, weights;
    std::string algorithm;
  };
  Random random(2);
  for (const auto &[rows, depth, columns, input, weights, algorithm] : std::vector<Case>{
           {1, 37, 70, unscaled(UInt8, 255), unscaled(Int8, 127), "int16 in place"},
           {21, 33, 19, unscaled(Int8, -128), unscaled(UInt8), "int16 panels"},
           {140, 8, 5, unscaled(UInt8, 3), unscaled(UInt8, 200), "int16 panels"},
           {2, 300, 9, unscaled(Int16, 32767), unscaled(Int16, -32768), "float64 in place"},
           {13, 7, 21, unscaled(UInt8), unscaled(UInt16, 5), "float64 panels"}}) {
    SCOPED_TRACE(algorithm);
    Tensor x = harshCodes(input, {rows, depth}, random);
    Tensor w = harshCodes(weights, {columns, depth}, random);
    Tensor turned = harshCodes(weights, {depth, columns}, random);
    Array asRows({columns, depth},
                 [all = Array(turned)](const Extents &i) { return all({i[1], i[0]}); });
    Trial t;
    t.expect(t.fullyConnected(t.given(x), t.given(w)), linear(x, w));
    t.expect(t.matMul(t.given(x), t.given(turned)), linear(x, asRows));
    t.check(widths);
    EXPECT_TRUE(mentions(t.algorithms(on("haswell")), algorithm));
  }
}

TEST(TransposingMap, MovesEveryElement) {
  Random random(3);
  for (const auto &[extents, algorithm] : {std::pair(Extents{2, 3, 45}, "transposing map, 3x32"),
                                           {{2, 19, 301}, "transposing map, 8x8"}}) {
    Tensor x = random.floats(extents);
    Array turned({extents[0], extents[2], extents[1]},
                 [all = Array(x)](const Extents &i) { return all({i[0], i[2], i[1]}); });
    Trial t;
    t.expect(t.transpose(t.given(x), {0, 2, 1}), turned);
    t.expect(
        t.quantize(t.transpose(t.given(x), {0, 2, 1}), Quantization::perTensor(Int8, 0.005F, 9)),
        turned);
    t.check(widths);
    EXPECT_TRUE(mentions(t.algorithms(on("haswell")), algorithm));
  }
}

TEST(RoughFunctions, StayCloseToTheirFormulas) {
  // A product of 8-bit codes gives each multiple of 1/64 from -64 to 64.
  std::vector<int8_t> codes;
  for (int i = -4096; i < 4096; ++i)
    codes.insert(codes.end(), {static_cast<int8_t>(i >> 6), static_cast<int8_t>(i & 63)});
  Tensor x = Tensor::of({8192, 2}, codes)
                 .withType(Type(Quantization::perTensor(Int8, 1.0F / 64, 0), {8192, 2}));
  Tensor w = Tensor::of<int8_t>({1, 2}, {64, 1}).withType(Type(unscaled(Int8), {1, 2}));
  Trial t;
  ValueId y = t.fullyConnected(t.given(x), t.constant(w));
  auto expectNear = [&](ValueId value, double error, const std::function<double(double)> &formula) {
    t.expect(value, mapped(linear(x, w), formula), {1e-6, error});
  };
  expectNear(t.op("Swish", {y}), 1.2e-4, [](double v) { return v / (1 + std::exp(-v)); });
  expectNear(t.op("Gelu", {y}), 3e-4,
             [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; });
  expectNear(t.op("Gelu", {y}, {{"approximate", "tanh"}}), 3e-4, geluByTanh);
  ValueId weights = t.quantized(Quantization::perTensor(Int8, 1.0F / 255, -128)).op("Exp", {y});
  expectNear(t.dequantize(weights), 0.5 / 255 + 2e-4,
             [](double v) { return std::min(std::exp(v), 1.0); });
  weights =
      t.dequantize(t.quantized(Quantization::perTensor(Int16, 1.0F / 32767, 0)).op("Exp", {y}));
  Array powers = mapped(linear(x, w), [](double v) { return std::min(std::exp(v), 1.0); });
  t.expect(weights, powers, {0, 0.5 / 32767 + 1.1e-4});
  t.expect(weights, powers, {0.02, 1.0 / 32767});
  t.check(widths);
}

/// Runs at each of `lengths` on every width, and gives the algorithms at the last.
std::string expectInterpretersBytes(const Graph &graph, const Ints &lengths) {
  Random random(4);
  std::vector<Runner> runners;
  runners.reserve(widths.size());
  for (const RunOptions &setup : widths)
    runners.push_back(must(Runner::create(graph, setup)));
  std::vector<Tensor> inputs;
  for (int64_t length : lengths) {
    inputs.clear();
    for (ValueId id : graph.inputs())
      inputs.push_back(
          random.floats(extentsOf(bindShape(graph.type(id).shape(), {{"n", length}})), -2, 2));
    std::vector<Tensor> expected = must(runners[0].run(inputs));
    for (size_t i = 1; i < runners.size(); ++i)
      EXPECT_TRUE(hasSameBytes(must(runners[i].run(inputs))[0], expected[0]))
          << describe(widths[i]) << " at " << length;
  }
  std::string algorithms;
  for (const KernelTime &kernel : must(runners[2].runTimed(inputs)))
    algorithms += kernel.algorithm + "\n";
  return algorithms;
}

const Quantization bytes = Quantization::perTensor(Int8, 0.016F, 4);

/// Six heads of queries share two of keys and values.
Graph groupedAttention(const Dim &length, int64_t hasWideWeights) {
  Builder b;
  auto headsOf = [&](const std::string &name, int64_t heads) {
    ValueId x = b.quantize(b.input(name, {1, length, heads * 12}), bytes);
    x = b.quantized(bytes).reshape(x, {1, length, heads, 1, 12});
    x = b.quantized(bytes).transpose(x, {0, 2, 3, 1, 4});
    x = b.quantized(bytes).op("Expand", {x}, {{"shape", Shape{1, heads, 6 / heads, length, 12}}});
    return b.quantized(bytes).reshape(x, {1, 6, length, 12});
  };
  b.output("y", b.op("Attention", {headsOf("q", 6), headsOf("k", 2), headsOf("v", 2)},
                     {{"scale", 0.3F}, {"is_causal", 1}, {"has_16_bit_weights", hasWideWeights}}));
  return must(b.finish());
}

TEST(TileLoop, TakesAttentionAHeadAtATime) {
  for (const auto &[length, lengths] :
       {std::pair(Dim(101), Ints{101}), {Dim::symbol("n", {1, 300}), {1, 3, 7, 131}}})
    for (int64_t hasWideWeights : {0, 1}) {
      std::string algorithms =
          expectInterpretersBytes(groupedAttention(length, hasWideWeights), lengths);
      // One step quantizes each input, up to three make the mask, and none copies a head.
      EXPECT_LE(std::ranges::count(algorithms, '\n'), 7) << algorithms;
      EXPECT_TRUE(mentions(algorithms, "tile loop (product with computed weights"));
      EXPECT_FALSE(mentions(algorithms, "float64"));
    }
}

TEST(ComputedWeights, AreExactInEachForm) {
  struct Case {
    Quantization input, weights;
    int64_t rows, depth, columns;
    std::string withoutDots, withDots;
  };
  Random random(7);
  for (const Case &c : std::vector<Case>{
           {unscaled(UInt8), unscaled(Int8), 13, 64, 32, "int16 panels", "int8 panels"},
           {unscaled(Int8, -128), unscaled(UInt8, 255), 9, 37, 35, "int16 panels", "int8 panels"},
           {unscaled(Int8, 127), unscaled(Int8, 5), 20, 2, 3, "int16 panels", "int8 panels"},
           {unscaled(UInt8, 9), unscaled(UInt8, 0), 10, 131, 17, "int16 panels", "int8 panels"},
           {unscaled(Int16), unscaled(UInt8), 11, 255, 19, "int16 panels", "int16 panels"},
           // These sums pass int32.
           {unscaled(Int16), unscaled(UInt8), 10, 601, 19, "int16 panels", "int16 panels"},
           {unscaled(Int16), unscaled(Int8, 127), 1, 601, 40, "int16", "int16"},
           {unscaled(Int16, 3), unscaled(Int8), 9, 33, 9, "float64", "float64"}}) {
    SCOPED_TRACE(concat(c.rows, "x", c.depth, "x", c.columns));
    Tensor a = harshCodes(c.input, {c.rows, c.depth}, random);
    Tensor b = harshCodes(c.weights, {c.columns, c.depth}, random);
    Tensor turned = harshCodes(c.weights, {c.depth, c.columns}, random);
    Array weights = turned;
    Trial t;
    t.expect(t.fullyConnected(t.given(a), t.given(b)), linear(a, b));
    t.expect(t.matMul(t.given(a), t.given(turned)),
             linear(a, Array({c.columns, c.depth},
                             [&](const Extents &at) { return weights({at[1], at[0]}); })));
    t.check({{"interpreter"}, on("nehalem"), on("haswell", 2), on("alderlake"), on("cascadelake")});
    EXPECT_TRUE(mentions(t.algorithms(on("haswell")), c.withoutDots));
    EXPECT_TRUE(mentions(t.algorithms(on("alderlake")), c.withDots));
  }
}

TEST(Map, TakesAllOfALongInputInTurns) {
  Builder b;
  b.output("y", b.quantize(b.input("x", {(1 << 18) + 100}), bytes));
  expectInterpretersBytes(must(b.finish()), {1});
}

TEST(Trimming, KeepsTheRowsThatAreRead) {
  Random random(8);
  for (const auto &[length, start, count] : {std::tuple(Dim(40), 0, 1),
                                             {Dim(40), 39, 1},
                                             {Dim(40), 7, 3},
                                             {Dim::symbol("n", {3, 50}), 1, 2}}) {
    Builder b;
    auto project = [&](ValueId x) {
      Type weights(Quantization::perTensor(Int8, 0.002F, 0), {24, 24});
      return b.quantized(bytes).fullyConnected(x, b.constant(random.integers(weights)));
    };
    ValueId x = b.quantize(b.input("x", {2, length, 24}), bytes);
    ValueId mixed = b.op("Attention", {project(x), project(x), project(x)},
                         {{"scale", 0.3F}, {"is_causal", 1}});
    ValueId stream = b.op("LayerNormalization", {b.add(x, mixed), b.constant(random.floats({24}))},
                          {{"axis", 2}});
    b.output("y", b.op("Slice", {project(b.quantize(stream, bytes))},
                       {{"starts", Shape{0, start, 0}},
                        {"sizes", Shape{2, count, 24}},
                        {"steps", Ints{1, 1, 1}}}));
    expectInterpretersBytes(must(b.finish()), {3, 21});
  }
}

TEST(TileLoop, TakesANormalizationAFewRowsAtATime) {
  Random random(5);
  for (const auto &[length, lengths] :
       {std::pair(Dim(83), Ints{83}), {Dim::symbol("n", {0, 200}), {0, 1, 30, 199}}}) {
    Builder b;
    ValueId x = b.input("x", {2, length, 100});
    b.output("y", b.quantize(b.op("LayerNormalization", {x, b.constant(random.floats({100}))},
                                  {{"axis", 2}}),
                             bytes));
    EXPECT_TRUE(mentions(expectInterpretersBytes(must(b.finish()), lengths),
                         "lanes; reduction, along rows; map"));
  }
}

TEST(TileLoop, TakesADepthwiseBlockAFewRowsAtATime) {
  Random random(6);
  auto weights = [&](const Shape &shape) {
    return random.integers(Type(Quantization::perTensor(Int8, 0.002F, 0), shape));
  };
  for (const auto &[length, lengths] :
       {std::pair(Dim(41), Ints{41}), {Dim::symbol("n", {1, 50}), {1, 3, 37}}}) {
    Builder b;
    ValueId x = b.quantize(b.input("x", {1, 24, 45, length}), bytes);
    ValueId y = b.conv(x, b.constant(weights({24, 1, 3, 3})), {}, {.pads = {1, 1, 1, 1}}, 24);
    y = b.quantize(b.op("Swish", {y}), bytes);
    b.output("y", b.conv(y, b.constant(weights({8, 24, 1, 1}))));
    EXPECT_TRUE(mentions(expectInterpretersBytes(must(b.finish()), lengths),
                         "tile loop (depthwise by pairs"));
  }
}

TEST(Fusion, FindsTheReachOfARowWithoutStoringIt) {
  Builder b;
  ValueId x = b.matMul(b.input("x", {3, 4}), b.constant(Random(7).floats({4, 40})));
  ValueId mirrored = b.mul(x, b.scalar(-2));
  ValueId reaches = b.named("reaches").op("Max", {mirrored, x});
  b.output("y", b.quantize(b.div(x, b.op("ReduceMax", {reaches}, {{"axes", Ints{1}}})), bytes));
  Graph graph = must(b.finish());
  expectInterpretersBytes(graph, {0});
  for (const KernelTime &kernel :
       must(must(Runner::create(graph)).runTimed(std::vector{Random(8).floats({3, 4})})))
    EXPECT_EQ(std::ranges::count(kernel.results, "reaches") != 0,
              kernel.algorithm.starts_with("reduction"));
}

TEST(Fusion, ReadsShuffledChannelsFromWhereTheyWereJoined) {
  Builder b;
  ValueId x = b.concat({b.input("a", {1, 12, 5, 7}), b.input("b", {1, 12, 5, 7})}, 1);
  x = b.reshape(b.transpose(b.reshape(x, {12, 2, 35}), {1, 0, 2}), {2, 1, 12, 5, 7});
  ValueId odd = b.op("Gather", {x, b.constant(Tensor::of<int64_t>({}, {1}))}, {{"axis", 0}});
  b.output("y", b.quantize(odd, bytes));
  std::string algorithms = expectInterpretersBytes(must(b.finish()), {0});
  EXPECT_EQ(std::ranges::count(algorithms, '\n'), 3) << algorithms;
}

} // namespace
} // namespace qc::test
