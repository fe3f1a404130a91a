// Widths, granularities, safe runs and error-compensated rounding.
#include "Network.h"

#include "Weights/ProductWeights.h"
#include "qc/Tensor/Codes.h"

#include <numeric>
#include <ranges>

namespace qc::test {
namespace {

const Node &productOf(const Graph &graph) {
  return *std::ranges::find_if(
      graph.nodes(), [](const Node &node) { return node.op->rule == QuantRule::Multiplies; });
}

size_t distinctScales(const Type &type) {
  const Floats &scales = type.quantization().scales;
  return std::set(scales.begin(), scales.end()).size();
}

void checkProduct(const Network &b, const QuantizeOptions &options, size_t scaleCount) {
  Graph graph = b.quantized(options).graph;
  const ValueIds &operands = productOf(graph).operands;
  const Type &input = graph.type(operands[0]);
  const Type &weights = graph.type(operands[1]);
  const Type &bias = graph.type(operands[2]);
  EXPECT_EQ(8 * sizeOf(input.kind()), options.activationBits);
  EXPECT_EQ(8 * sizeOf(weights.kind()), options.weightBits);
  EXPECT_EQ(8 * sizeOf(bias.kind()), options.biasBits);
  EXPECT_EQ(distinctScales(weights), scaleCount);
  for (const Type &type : {input, weights, bias})
    EXPECT_TRUE(checkParameters(type.quantization(), options.schema));
  for (size_t c = 0; options.biasBits == 32 && c < bias.quantization().scales.size(); ++c) {
    EXPECT_EQ(bias.quantization().scales[c],
              input.quantization().scales[0] * weights.quantization().scales[c]);
    EXPECT_EQ(bias.quantization().offsets[c], 0);
  }
  Tensor actual = run(graph, {b.sample})[0];
  EXPECT_EQ(run(graph, {b.sample}, {"cpu"})[0], actual);
  bool isWide = options.activationBits == 16 && options.weightBits == 16;
  EXPECT_GT(sqnr(actual, run(b.graph, {b.sample})[0]), isWide ? 65 : 22);
}

TEST(Weights, ServeEachWidthGranularityAndSchema) {
  using enum Schema;
  constexpr std::array<std::array<int, 3>, 6> widths = {
      {{8, 8, 8}, {8, 8, 32}, {8, 16, 32}, {16, 8, 32}, {16, 16, 16}, {16, 16, 32}}};
  for (bool isConvolution : {true, false}) {
    // Each output channel is about twice the one before it, so no two get one scale by chance.
    Network b(1, {2, 4, 6, 6});
    Tensor weights =
        b.random.floats(isConvolution ? Extents{4, 2, 3, 3} : Extents{4, 6}, -0.09F, 0.09F);
    for (int64_t i = 0, length = weights.size() / 4; i < weights.size(); ++i)
      weights.mutableValues<float>()[i] = std::ldexp(
          i % length == 0 ? 0.4F : weights.values<float>()[i], static_cast<int>(i / length) - 3);
    ValueId bias = b.floats({4}, 0.1F);
    b.end(isConvolution ? b.conv(b.x, b.constant(weights), bias, {}, 2)
                        : b.fullyConnected(b.x, b.constant(weights), bias));
    b.recorded.tensors.at("x").channelRanges.clear();
    for (Schema schema : {Asymmetric, Symmetric, SymmetricUnsigned, PowerOfTwo})
      for (auto [granularity, scaleCount] : {std::pair(Granularity::Tensor, 1),
                                             {Granularity::Group, isConvolution ? 2 : 1},
                                             {Granularity::Channel, 4}})
        for (auto [activationBits, weightBits, biasBits] : widths) {
          SCOPED_TRACE(concat(isConvolution, " ", static_cast<int>(schema), " ", scaleCount, " ",
                              activationBits, " ", weightBits, " ", biasBits));
          checkProduct(b,
                       {.schema = schema,
                        .granularity = granularity,
                        .activationBits = activationBits,
                        .weightBits = weightBits,
                        .biasBits = biasBits},
                       scaleCount);
        }
    EXPECT_TRUE(failsWith(quantize(b.graph, b.recorded, {.biasBits = 16}), "8 or 32 bits"));
  }
}

/// Channels that mix a few sources, as those of a trained network do.
Tensor relatedInput(Random &random, const Extents &shape) {
  constexpr int64_t sources = 4;
  int64_t area = shape[2] * shape[3];
  Tensor mix = Random(7).floats({shape[1], sources});
  Tensor signals = random.floats({sources, area});
  Tensor input = random.floats(shape, 0.4F, 0.6F);
  for (int64_t i = 0; i < input.size(); ++i)
    for (int64_t source = 0; source < sources; ++source)
      input.mutableValues<float>()[i] += mix.values<float>()[i / area * sources + source] *
                                         signals.values<float>()[source * area + i % area];
  return input;
}

struct Layer : Network {
  Layer(uint64_t seed, int64_t channels, int64_t kernel, int64_t groups, int64_t side = 6)
      : Network(seed, {1, channels * groups, side, side}) {
    end(layer(x, 5 * groups, kernel, groups));
  }

  InputModel modelOfInput(int64_t blockSize, int threads) {
    InputMoments moments(graph, productOf(graph), blockSize, threads);
    Random source(1);
    for (int i = 1; i <= 8; ++i) {
      Tensor input = relatedInput(source, sample.extents());
      moments.add({input.values<float>().data(), input.extents(), denseStrides(input.extents())},
                  i / 8.0);
    }
    return std::move(moments).finish(nullptr);
  }

  EncodedWeights encoded(const InputModel &input, int runLength, int threads = 1) const {
    QuantizeOptions options{.threads = threads};
    return must(
        ProductWeights(graph, productOf(graph), input, options).encode({8, 8, runLength}, {}));
  }

  /// With the input left in float.
  double fidelityOf(const EncodedWeights &weights) {
    Builder b;
    NodeSpec spec = graph.specOf(productOf(graph));
    spec.operands = {b.input("x", sample.type()), b.constant(dequantizeTensor(weights.weights)),
                     b.constant(weights.bias.value_or(*graph.constant(spec.operands[2])))};
    b.output("y", b.node(spec));
    Tensor input = relatedInput(random, sample.extents());
    return sqnr(run(must(b.finish()), {input})[0], run(graph, {input})[0]);
  }
};

/// The most that a 16-bit lane can reach in a run, over 255. A longer run's lanes are divided by
/// their common factors.
int heaviestRun(const Tensor &codes, int runLength, int64_t groups) {
  Extents shape = codes.extents();
  int64_t window = shape[2] * shape[3];
  int64_t stretch = shape[1] * (shape[1] % 4 != 0 && groups == 1 ? shape[3] : 1);
  std::map<std::array<int64_t, 3>, std::array<int, 3>> lanes;
  for (int64_t i = 0; i < codes.size(); ++i) {
    int64_t row = i / window / shape[1], k = i % window * shape[1] + i / window % shape[1];
    int64_t place = k - k / stretch * stretch / 2 * 2;
    auto &[positive, negative, factor] =
        runLength == 1 ? lanes[{row, 0, k / 2}]
                       : lanes[{row, k / stretch, place / 4 / runLength * 2 + place / 2 % 2}];
    int code = codes.values<int8_t>()[i];
    (code > 0 ? positive : negative) += std::abs(code);
    factor = runLength == 1 ? 1 : std::gcd(factor, code);
  }
  int heaviest = 0;
  for (auto [positive, negative, factor] : std::views::values(lanes))
    heaviest = std::max(heaviest, std::max(positive, negative) / std::max(factor, 1));
  return heaviest;
}

TEST(Weights, RunsAreSafeAndUseTheirRoom) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    int64_t inputs = 4 * random.integer(1, 30) - (seed < 12 ? 0 : random.integer(1, 3));
    int64_t kernel = random.pick<int64_t>({1, 3}), groups = random.integer(1, 2);
    Layer layer(seed, inputs, kernel, groups);
    InputModel input = seed % 2 == 0 ? layer.modelOfInput(150, 1) : InputModel();
    for (int runLength : {1, 2, 4, 8, 16}) {
      SCOPED_TRACE(concat("seed ", seed, ", runs of ", runLength));
      Tensor codes = layer.encoded(input, runLength).weights;
      EXPECT_LE(heaviestRun(codes, 1, groups), 128) << "ONNX Runtime would saturate";
      EXPECT_LE(heaviestRun(codes, runLength, groups), 128);
      EXPECT_GE(heaviestRun(codes, runLength, groups), 120);
    }
  }
}

TEST(Weights, AHeavyRunCoarsensOnlyItself) {
  Random random(1);
  Tensor weights = random.floats({8, 256}, -0.1F, 0.1F);
  for (int64_t row = 0; row < 8; ++row)
    std::fill_n(&weights.mutableValues<float>()[row * 256], 32, 0.5F);
  Builder b;
  b.output("y", b.fullyConnected(b.input("x", {1, 256}), b.constant(weights)));
  Graph graph = must(b.finish());
  Tensor rounded = dequantizeTensor(
      must(ProductWeights(graph, productOf(graph), {}, {}).encode({8, 8, 8}, {})).weights);
  // One step for the whole row would be 16 * 0.5 / 128, and errors would reach half of that.
  for (int64_t i = 0; i < weights.size(); ++i)
    if (i % 256 >= 32)
      ASSERT_NEAR(rounded.values<float>()[i], weights.values<float>()[i], 0.01) << i;
}

TEST(Weights, DepthwiseWindowsAreSafeAndUseTheirRoom) {
  for (int64_t kernel : {2, 3, 5}) {
    Random random(kernel);
    Builder b;
    Tensor weights = random.floats({40, 1, kernel, kernel}, kernel == 3 ? -0.2F : -1.0F, 1);
    b.output("y", b.conv(b.input("x", {1, 40, 8, 8}), b.constant(weights), {}, {}, 40));
    Graph graph = must(b.finish());
    auto codes = must(ProductWeights(graph, productOf(graph), {}, {}).encode({8, 8, 1}, {}))
                     .weights.toVector<int>();
    for (auto first = codes.begin(); first != codes.end(); first += kernel * kernel) {
      std::span window(first, kernel * kernel);
      std::ranges::sort(window);
      int pair = std::max({window.back() + window[window.size() - 2], -window[0] - window[1]});
      int magnitudes = 0;
      for (int code : window)
        magnitudes += std::abs(code);
      EXPECT_LE(pair, 128);
      EXPECT_LE(magnitudes, 257);
      EXPECT_TRUE(magnitudes > 210 || std::max({pair, window.back(), -window[0]}) > 105);
    }
  }
}

TEST(Weights, LaterOnesMakeUpForEarlierErrors) {
  for (int64_t kernel : {1, 3})
    for (int runLength : {1, 8}) {
      Layer layer(1, kernel == 1 ? 200 : 24, kernel, 2, 20);
      EXPECT_GT(layer.fidelityOf(layer.encoded(layer.modelOfInput(4608, 1), runLength)),
                layer.fidelityOf(layer.encoded({}, runLength)) + 4);
    }
}

TEST(Weights, DoNotDependOnTheThreads) {
  Layer layer(1, 200, 3, 8);
  EXPECT_EQ(layer.encoded(layer.modelOfInput(300, 1), 4, 1).weights,
            layer.encoded(layer.modelOfInput(300, 3), 4, 3).weights);
}

TEST(LowerTriangle, FactorsAGramMatrix) {
  constexpr int64_t size = 203, count = 300;
  Floats rows = Random(1).floats({count, size}).toVector<float>();
  LowerTriangle matrix(size);
  matrix.addGram({rows.data(), size}, count, 2);
  matrix.factor(0, 2);
  auto entry = [&](int64_t i, int64_t j) -> double { return i == j ? 1 : matrix.row(i)[j]; };
  for (int64_t i = 0; i < size; ++i)
    for (int64_t j = 0; j <= i; ++j) {
      double expected = 0, actual = 0;
      for (int64_t row = 0; row < count; ++row)
        expected += double{rows[row * size + i]} * rows[row * size + j];
      for (int64_t k = i; k < size; ++k)
        actual += entry(k, i) * matrix.row(k)[k] * entry(k, j);
      ASSERT_NEAR(actual, expected, 1e-3) << i << ", " << j;
    }
}

} // namespace
} // namespace qc::test
