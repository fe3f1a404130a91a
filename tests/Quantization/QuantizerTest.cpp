#include "Network.h"

#include "qc/Onnx/Onnx.h"
#include "qc/Quantization/Fidelity.h"
#include "qc/Tensor/Codes.h"

namespace qc::test {
namespace {

/// The largest error in any channel of any output, as a share of that channel's largest value.
/// Also checks that saving and loading change no bit.
double worstError(const Network &b, const Graph &quantized) {
  std::vector<Tensor> expected = run(b.graph, {b.sample});
  std::vector<Tensor> actual = run(quantized, {b.sample});
  EXPECT_EQ(run(must(parseOnnx(must(serializeOnnx(quantized)))), {b.sample}), actual);
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    std::vector<double> right = expected[i].toVector<double>(), ours = actual[i].toVector<double>();
    size_t area = right.size() / expected[i].extents()[1];
    for (size_t first = 0; first < right.size(); first += area) {
      double peak = 1e-37, error = 0;
      for (size_t at = first; at < first + area; ++at) {
        peak = std::max(peak, std::abs(right[at]));
        error = std::isnan(ours[at]) ? HUGE_VAL : std::max(error, std::abs(ours[at] - right[at]));
      }
      worst = std::max(worst, error / peak);
    }
  }
  return worst;
}

ValueId twoChannels(Network &b, ValueId x, int64_t first) {
  return b.op(
      "Slice", {x},
      {{"starts", Shape{0, first, 0, 0}}, {"sizes", Shape{1, 2, 6, 6}}, {"steps", Ints(4, 1)}});
}

ValueId residual(Network &b) {
  ValueId stream = b.relu(b.layer(b.x));
  return b.relu(b.add(b.layer(stream), stream));
}

struct Case {
  std::string name;
  std::string expected;
  std::function<ValueId(Network &)> build;
  QuantizeOptions options;
};

TEST(Quantizer, QuantizesOnlyWhatProductsRead) {
  std::vector<Case> cases = {
      {"a Relu is absorbed", "Quantize(f)* Conv(q)* Conv(q)",
       [](Network &b) { return b.layer(b.relu(b.layer(b.x))); }},
      {"a Relu still clamps",
       "Quantize(f)* Conv(q) Relu(f)* Conv(q)",
       [](Network &b) { return b.layer(b.relu(b.layer(b.x))); },
       {Schema::Symmetric}},
      {"the residual stream is codes", "Quantize(f)* Conv(q)* Conv(q) Add(fq)* Conv(q)",
       [](Network &b) { return b.layer(residual(b)); }},
      {"outputs are not rounded",
       "Quantize(f)* Conv(q) Relu(f) Quantize(f)* Conv(q) Add(ff) Relu(f)", residual},
      {"comparisons see floats", "Quantize(f)* Conv(q) Greater(f) Where(ff)* Conv(q)",
       [](Network &b) {
         ValueId y = b.layer(b.x);
         return b.layer(b.op("Where", {b.op("Greater", {b.x, b.scalar(0)}), y, b.scalar(0)}));
       }},
      {"codes are moved", "Quantize(f)* Conv(q)* MaxPool(q)* Transpose(q)* Conv(q)",
       [](Network &b) {
         return b.layer(b.transpose(b.maxPool(b.relu(b.layer(b.x)), {2, 2}), {0, 1, 3, 2}));
       }},
      {"like ranges share parameters", "Quantize(f)* Conv(q) Tanh(f)* Concat(qq)* Conv(q)",
       [](Network &b) { return b.layer(b.concat({b.x, b.op("Tanh", {b.layer(b.x)})}, 1)); }},
      {"finer codes are rescaled", "Quantize(f)* Conv(q)* Rescale(q)* Concat(qq)* Conv(q)",
       [](Network &b) { return b.layer(b.concat({b.x, b.mul(b.layer(b.x), b.scalar(5))}, 1)); }},
      {"unlike parts are quantized apart", "Mul(f) Slice(f)* Conv(q) Slice(f)* Conv(q)",
       [](Network &b) {
         ValueId joined = b.mul(b.x, b.constant(Tensor::of<float>({4, 1, 1}, {1, 1, 500, 500})));
         b.output("small", b.layer(twoChannels(b, joined, 0)));
         return b.layer(twoChannels(b, joined, 2));
       }},
      {"two activations", "Quantize(f)* Sigmoid(q)* MatMul(qq)",
       [](Network &b) { return b.matMul(b.x, b.sigmoid(b.x)); }},
      {"constants on either side", "Quantize(f)* MatMul(q)* MatMul(q)",
       [](Network &b) { return b.matMul(b.matMul(b.floats({5, 6}), b.x), b.floats({4, 6, 3})); }},
      {"a vector", "Quantize(f)* MatMul(q)",
       [](Network &b) { return b.matMul(b.x, b.floats({6})); }},
      {"a kind kept in float",
       "Quantize(f)* Conv(q) Relu(f) Quantize(f)* Conv(q) Add(ff)* Conv(q)",
       [](Network &b) { return b.layer(residual(b)); },
       {.keepFloat = {"op:Add"}}},
      {"a name kept in float",
       "Quantize(f)* Conv(q) Conv(f)",
       [](Network &b) { return b.layer(b.layer(b.x)); },
       {.keepFloat = {"y*"}}},
      {"no products", "Relu(f)", [](Network &b) { return b.relu(b.x); }},
  };
  for (const Case &test : cases) {
    SCOPED_TRACE(test.name);
    Network b;
    b.end(test.build(b));
    Graph graph = b.quantized(test.options).graph;
    EXPECT_EQ(outline(graph), test.expected);
    EXPECT_LT(worstError(b, graph), 0.05);
  }
}

ValueId pointwise(Network &b, const std::vector<float> &gains, const std::vector<float> &bias) {
  Tensor weights = b.random.floats({std::ssize(gains), 4, 1, 1});
  for (int64_t i = 0; i < weights.size(); ++i)
    weights.mutableValues<float>()[i] *= gains[i / 4];
  return b.conv(b.x, b.constant(weights), b.constant(Tensor::of({std::ssize(gains)}, bias)));
}

TEST(Quantizer, FitsAwkwardWeights) {
  std::map<std::string, std::function<ValueId(Network &)>> cases = {
      {"dead channels",
       [](Network &b) { return pointwise(b, {1, 0, 1e-42F, 0, 1e-42F}, {1, 0.5, -2, 0, 0}); }},
      {"large bias", [](Network &b) { return pointwise(b, {1e-9F, 1, 1}, {1e3, 0, -1e30}); }},
      {"tiny input",
       [](Network &b) { return b.conv(b.mul(b.x, b.scalar(1e-30F)), b.floats({2, 4, 1, 1})); }},
      {"shared constants",
       [](Network &b) {
         ValueId weights = b.floats({2, 4, 1, 1}), bias = b.floats({2});
         b.output("large", b.conv(b.mul(b.x, b.scalar(100)), weights, bias));
         return b.conv(b.x, weights, bias);
       }},
      {"equal weights",
       [](Network &b) {
         return b.conv(b.x, b.constant(Tensor::of({1, 4, 3, 3}, std::vector(36, -0.7F))));
       }},
      {"long reduction",
       [](Network &b) {
         ValueId wide =
             b.op("Tile", {b.reshape(b.relu(b.x), {1, 144})}, {{"repeats", Ints{1, 1200}}});
         return b.fullyConnected(wide,
                                 b.constant(Tensor::of({1, 172800}, std::vector(172800, 1.0F))));
       }},
      {"grouped transposed convolution",
       [](Network &b) {
         ValueId y = b.op("ConvTranspose", {b.x, b.floats({4, 3, 2, 2}), b.floats({6})},
                          {{"group", int64_t{2}}});
         return b.mul(y, b.constant(Tensor::of<float>({6, 1, 1}, {1, 1e2, 1e4, 1, 1e2, 1e4})));
       }},
  };
  for (const auto &[name, build] : cases) {
    SCOPED_TRACE(name);
    Network b;
    b.end(build(b));
    auto [graph, summary] = b.quantized();
    EXPECT_EQ(summary.int8Share(), 1);
    checkIntegerKernels(graph);
    EXPECT_LT(worstError(b, graph), 0.03);
  }
}

TEST(Quantizer, SafeRunsCostLittleAndDepthwiseWeightsNothing) {
  Network b(1, {1, 64, 3, 3});
  Tensor dense = b.random.floats({16, 576});
  for (float &weight : dense.mutableValues<float>())
    weight = (weight + b.random.real(-1, 1) + b.random.real(-1, 1) + b.random.real(-1, 1)) / 2;
  b.output("dense", b.fullyConnected(b.reshape(b.x, {1, 576}), b.constant(dense)));
  b.end(b.conv(b.x, b.constant(Tensor::of({64, 1, 2, 2}, std::vector(256, 1.0F))), {}, {}, 64));
  Graph graph = b.quantized().graph;
  auto codesOf = [&](std::string_view op) {
    auto node = std::ranges::find_if(graph.nodes(), [&](const Node &each) { return each.is(op); });
    return *graph.constant(node->operands[1]);
  };
  EXPECT_EQ(dequantizeTensor(codesOf("Conv")).toVector<float>(), std::vector(256, 1.0F));

  // Seven bits are the plain way to be safe.
  std::vector<float> scales;
  for (int64_t k = 0; k < 16; ++k) {
    auto [min, max] = std::ranges::minmax(dense.values<float>().subspan(k * 576, 576));
    scales.push_back(std::max(-min, max) / 64);
  }
  Tensor sevenBits =
      quantizeTensor(dense, Quantization::perAxis(ElemKind::Int8, 0, scales, std::vector(16, 0)));
  EXPECT_GT(sqnr(dequantizeTensor(codesOf("FullyConnected")), dense),
            sqnr(dequantizeTensor(sevenBits), dense) + 2);
}

TEST(Quantizer, RoundingErrorsCancelAcrossAWindowAndZerosStay) {
  Network b;
  Tensor weights = b.random.floats({8, 4, 3, 3}, -0.4F, 0.4F);
  for (int64_t k = 0; k < 8; ++k) {
    weights.mutableValues<float>()[k * 36] = 1;
    weights.mutableValues<float>()[k * 36 + 9] = 0;
  }
  b.end(b.conv(b.x, b.constant(weights)));
  Graph graph = b.quantized().graph;
  const Tensor &codes = *graph.constant(graph.nodes()[1].operands[1]);
  for (int64_t first = 0; first < weights.size(); first += 9) {
    double error = 0;
    for (int64_t i = first; i < first + 9; ++i)
      error += codes.values<int8_t>()[i] - weights.values<float>()[i] * 127;
    EXPECT_LT(std::abs(error), 0.501);
    EXPECT_EQ(codes.values<int8_t>()[first / 36 * 36 + 9], 0);
  }
}

/// The mean error in each channel of the output, at its largest.
double worstShift(const Network &b) {
  Tensor expected = run(b.graph, {b.sample})[0];
  Tensor actual = run(b.quantized().graph, {b.sample})[0];
  std::vector<double> shifts(expected.extents()[1]);
  int64_t area = expected.size() / std::ssize(shifts);
  for (int64_t i = 0; i < expected.size(); ++i)
    shifts[i / area] += (actual.values<float>()[i] - expected.values<float>()[i]) / area;
  return std::max(std::ranges::max(shifts), -std::ranges::min(shifts));
}

TEST(Quantizer, BiasMakesUpForTheMeanErrorOfWeights) {
  for (int64_t groups : {1, 4}) {
    Network b(1, {1, 64, 40, 40});
    b.end(b.layer(b.named("shifted").add(b.x, b.floats({64, 1, 1}, 3)), 8, 1, groups));
    double corrected = worstShift(b);
    b.recorded.tensors.at("shifted").channelSums.clear();
    EXPECT_LT(corrected, worstShift(b) / 8);
  }
}

TEST(Quantizer, FaintChannelsSurviveADepthwiseConvolution) {
  std::vector<Case> cases = {
      {"Relu", "Quantize(f)* Conv(q)* Conv(q)"},
      {"Identity", "Quantize(f)* Conv(q)* Conv(q)"},
      {"Tanh", "Quantize(f)* Conv(q) Tanh(f) Mul(f)* Conv(q)"},
  };
  for (const Case &test : cases) {
    SCOPED_TRACE(test.name);
    Network b;
    ValueId uneven = b.op(test.name, {pointwise(b, {1, 1e-3, 0}, {0, 0, 0})});
    Tensor gains = Tensor::of<float>({3, 1, 1, 1}, {1, 1e3, 1});
    b.end(b.conv(uneven, b.constant(gains), b.floats({3}, 0.1F), {}, 3));
    Graph graph = b.quantized().graph;
    EXPECT_EQ(outline(graph), test.expected);
    EXPECT_LT(worstError(b, graph), 0.03);
  }
}

TEST(Quantizer, SaysWhatStaysInFloat) {
  Network b;
  ValueId weights = b.floats({1, 4, 1, 1});
  b.output("kept", b.named("kept[0]").conv(b.x, weights));
  ValueId infinite = b.constant(Tensor::of<float>({1, 4, 1, 1}, {INFINITY}), "w");
  b.output("odd", b.named("odd").conv(b.x, infinite));
  b.end(b.layer(b.x, 6));
  QuantizeSummary summary = b.quantized({.keepFloat = {"kept[0]"}}).summary;
  EXPECT_EQ(summary.int8MultiplyAdds, 6 * 4 * 36);
  EXPECT_EQ(summary.floatShare(), 0.25);
  ASSERT_EQ(summary.leftInFloat.size(), 2);
  EXPECT_EQ(summary.leftInFloat[0].node, "Conv 'kept[0]'");
  EXPECT_EQ(summary.leftInFloat[1].reason, "'w' holds NaN or an infinity");
}

TEST(Quantizer, RefusesWhatItCannotServe) {
  Network b;
  b.end(b.layer(b.named("hidden").relu(b.x)));
  auto keeping = [&](const std::string &pattern) {
    return quantize(b.graph, b.recorded, {.keepFloat = {pattern}});
  };
  EXPECT_TRUE(failsWith(keeping("hid"), "'hid' matches no"));
  EXPECT_TRUE(failsWith(keeping("op:Gemm"), "the model has Conv, Relu"));
  EXPECT_TRUE(failsWith(quantize(b.graph, {"graph-xxh3:0"}), "another model"));
  EXPECT_TRUE(failsWith(quantize(b.graph, {}), "no range for tensor 'hidden'"));
  EXPECT_TRUE(failsWith(quantize(b.quantized().graph, b.recorded), "quantized already"));
  QuantizeOptions named{.modelOrigin = "'m'", .profileOrigin = "'p'"};
  EXPECT_TRUE(failsWith(quantize(b.graph, {"graph-xxh3:0"}, named), "'p': the profile was made"));
  EXPECT_TRUE(failsWith(quantize(b.graph, Profile(), named), "'p': the profile has no range"));
  EXPECT_TRUE(failsWith(quantize(b.quantized().graph, b.recorded, named), "'m': the model is"));
  Graph byHand = must(quantize(b.graph, {.tensors = {{"hidden", {{0, 1}}}}})).graph;
  EXPECT_LT(worstError(b, byHand), 0.03);
}

TEST(Fidelity, IsMeasuredForEachOutputOverAllSamples) {
  auto scaled = [](const std::vector<float> &factors) {
    Builder b;
    ValueId x = b.input("x", {2});
    for (size_t i = 0; i < factors.size(); ++i)
      b.output(concat("y", i), b.mul(x, b.constant(Tensor::of<float>({2}, {1, factors[i]}))));
    return must(b.finish());
  };
  auto samples =
      samplesFromMemory({{Tensor::of<float>({2}, {3, 0})}, {Tensor::of<float>({2}, {0, 4})}});
  auto measure = [&](const std::vector<float> &factors) {
    return measureFidelity(scaled({1, 1, 1, NAN}), scaled(factors), *samples, {"interpreter"});
  };
  std::vector<OutputFidelity> measured = must(measure({1.125, 1, NAN, NAN}));
  EXPECT_EQ(measured[0].name, "y0");
  EXPECT_NEAR(measured[0].sqnr, 20, 1e-6);
  EXPECT_EQ(measured[1].sqnr, HUGE_VAL);
  EXPECT_EQ(measured[2].sqnr, -HUGE_VAL);
  EXPECT_EQ(measured[3].sqnr, HUGE_VAL);
  EXPECT_TRUE(failsWith(measure({1}), "different outputs"));
}

} // namespace
} // namespace qc::test
