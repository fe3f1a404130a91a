// Quantizing with samples: equalization, ranges, mixed precision and the floor.
#include "Network.h"

#include "Tuning/Allocation.h"
#include "Tuning/InputModels.h"
#include "qc/Backends/Interpreter.h"
#include "qc/Onnx/Onnx.h"

#include <mutex>

namespace qc::test {
namespace {

struct Tuned : Network {
  using Network::Network;

  /// Ends the graph, and quantizes it with `count` samples of `draw`.
  Result<QuantizedModel> tune(const QuantizeOptions &options = {}, const RunOptions &running = {},
                              int count = 40) {
    if (graph.outputs().empty())
      graph = must(prepare(must(finish())));
    Random source(5);
    std::vector<std::vector<Tensor>> samples(count);
    for (int i = 0; i < count; ++i)
      samples[i] = {drawn(source, i)};
    return qc::quantize(graph, *samplesFromMemory(samples), options, {running});
  }

  /// The SQNR of the first output's elements `first` to `end` - 1, on new samples.
  double fidelityOf(const Graph &quantized, size_t first = 0, size_t end = SIZE_MAX) {
    Random source(6);
    std::array<Floats, 2> values;
    for (int i = 0; i < 20; ++i) {
      Tensor input = drawn(source, i);
      for (bool isFloat : {false, true}) {
        Floats all = run(isFloat ? graph : quantized, {input})[0].toVector<float>();
        values[isFloat].insert(values[isFloat].end(), &all[first],
                               all.data() + std::min(end, all.size()));
      }
    }
    return sqnr(Tensor::of({std::ssize(values[0])}, values[0]),
                Tensor::of({std::ssize(values[1])}, values[1]));
  }

  /// A constant that scales channel c by `ratio` to the power c.
  ValueId steps(float ratio, const Extents &shape) {
    Floats factors(shape[0], 1);
    for (size_t c = 1; c < factors.size(); ++c)
      factors[c] = factors[c - 1] * ratio;
    return constant(Tensor::of(shape, factors));
  }

  Tensor drawn(Random &source, int index) const {
    return draw ? draw(source, index) : source.floats(sample.extents());
  }

  /// Uniform values, if it is empty.
  std::function<Tensor(Random &, int)> draw;
};

TEST(Tuning, UnevenChannelsSurviveInEightBits) {
  using Between = std::function<ValueId(Tuned &, ValueId)>;
  std::map<std::string, Between> cases = {
      {"Relu", [](Tuned &b, ValueId x) { return b.relu(x); }},
      {"MaxPool", [](Tuned &b, ValueId x) { return b.maxPool(b.relu(x), {2, 2}); }},
      {"HardSwish", [](Tuned &b, ValueId x) { return b.op("HardSwish", {x}); }},
      {"Swish", [](Tuned &b, ValueId x) { return b.op("Swish", {x}); }},
      {"a residual",
       [](Tuned &b, ValueId x) {
         ValueId stream = b.relu(x);
         ValueId even = b.conv(stream, b.mul(b.floats({4, 4, 1, 1}), b.steps(8, {4, 1, 1})));
         return b.relu(b.add(b.mul(b.layer(even), b.steps(0.125F, {4, 1, 1})), stream));
       }},
  };
  for (const auto &[name, between] : cases) {
    SCOPED_TRACE(name);
    // With one scale, the last channel would have less than one code.
    Tuned b(1, {1, 4, 12, 12});
    ValueId uneven = between(b, b.mul(b.layer(b.x), b.steps(0.125F, {4, 1, 1})));
    b.output("y", b.conv(uneven, b.mul(b.floats({6, 4, 1, 1}), b.steps(8, {4, 1, 1}))));
    auto [graph, summary] = must(b.tune({.minSqnr = 0}));
    EXPECT_EQ(summary.int8Share(), 1);
    EXPECT_GT(b.fidelityOf(graph), 30);
  }
}

TEST(Tuning, ANormalizationsLoudChannelIsShiftedAway) {
  Tuned b(1, {1, 16, 32});
  Tensor bias(Type(ElemKind::Float32, {32})), weights = b.random.floats({8, 32});
  bias.mutableValues<float>()[0] = 300;
  for (size_t row = 0; row < 8; ++row)
    weights.mutableValues<float>()[row * 32] = 0.001F;
  ValueId normal =
      b.op("LayerNormalization", {b.x, b.floats({32}), b.constant(bias)}, {{"axis", 2}});
  b.output("y", b.fullyConnected(normal, b.constant(weights)));
  Graph graph = must(b.tune({.minSqnr = 0})).graph;
  EXPECT_EQ(graph.nodes().size(), 2) << toText(graph);
  EXPECT_GT(b.fidelityOf(graph), 38);
}

TEST(Tuning, RareValuesThatAreTheAnswerAreKept) {
  Tuned b(1, {1, 1, 400, 400});
  b.draw = [](Random &source, int) {
    Tensor input = source.floats({1, 1, 400, 400});
    input.mutableValues<float>()[source.integer(0, input.size() - 1)] = source.real(1.5F, 2);
    return input;
  };
  ValueId scores = b.conv(b.x, b.constant(Tensor::of<float>({1, 1, 1, 1}, {1})));
  b.output("best", b.op("ReduceMax", {scores}, {{"axes", Ints{2, 3}}}));
  EXPECT_GT(b.fidelityOf(must(b.tune({.minSqnr = -100}, {}, 20)).graph), 35);
  EXPECT_LT(
      b.fidelityOf(must(b.tune({.calibration = Calibration::Mse, .minSqnr = -100}, {}, 20)).graph),
      20);
}

/// Gives the small difference of two large values, which 8 bits cannot.
ValueId faintDifference(Tuned &b) {
  ValueId loud = b.add(b.x, b.mul(b.mean(b.x, {1}), b.scalar(300)));
  return b.named("faint").conv(loud, b.constant(Tensor::of<float>({1, 4, 1, 1}, {1, -1})));
}

TEST(Floor, CatchesASmallPartOfAJoinedOutput) {
  Tuned b;
  ValueId boxes = b.mul(b.layer(b.x, 40), b.scalar(1000));
  ValueId joined = b.reshape(b.concat({faintDifference(b), boxes}, 1), {1, 41 * 36});
  b.output("y", b.op("Neg", {joined}));
  QuantizedModel unguarded = must(b.tune({.minSqnr = -100}));
  EXPECT_GT(unguarded.summary.fidelity[0].sqnr, 35);
  EXPECT_EQ(unguarded.summary.fidelity[0].worstPart, "faint");
  EXPECT_NEAR(unguarded.summary.fidelity[0].judgedSqnr, b.fidelityOf(unguarded.graph, 0, 36), 2);
  EXPECT_LT(b.fidelityOf(unguarded.graph, 0, 36), 15);

  auto [graph, summary] = must(b.tune());
  EXPECT_GT(b.fidelityOf(graph, 0, 36), 20);
  EXPECT_DOUBLE_EQ(summary.int16Share(), 1.0 / 41);
  EXPECT_EQ(summary.setAsideSamples, 8);
}

TEST(Floor, RefusesAnOutputTypeThatLosesAPart) {
  Tuned b;
  ValueId logits = b.layer(b.x);
  ValueId scores = b.named("scores").sigmoid(logits);
  b.output("y", b.concat({scores, b.mul(b.layer(b.x), b.scalar(600))}, 1));
  EXPECT_TRUE(failsWith(b.tune({.ioTypes = {{"y", IoType::UInt8}}}), "in its part 'scores'"));
  EXPECT_TRUE(b.tune({.ioTypes = {{"x", IoType::UInt8}}}));
  Result<QuantizedModel> allCodes = b.tune({.requireAll = true});
  EXPECT_TRUE(allCodes ? b.fidelityOf(allCodes->graph, 0, 4 * 36) > 20
                       : bool(failsWith(allCodes, "in its part 'scores'")));
}

TEST(Floor, JudgesAgainstVariation) {
  Tuned b;
  b.output("y", b.add(b.layer(b.x), b.steps(3, {4, 1, 1})));
  OutputFidelity shifted = must(b.tune()).summary.fidelity[0];
  Tuned plain;
  plain.output("y", plain.layer(plain.x));
  EXPECT_NEAR(shifted.judgedSqnr, must(plain.tune()).summary.fidelity[0].sqnr, 1);
  EXPECT_GT(shifted.sqnr, shifted.judgedSqnr + 20);
}

TEST(Floor, SeesAFewWrongRowsInALongSequence) {
  auto scaled = [](float firstRows) {
    Floats factors(1000, 1);
    std::fill_n(factors.begin(), 20, firstRows);
    Builder b;
    ValueId weights = b.constant(Random(1).floats({64, 64}));
    b.output("y", b.mul(b.fullyConnected(b.input("x", {1000, 64}), weights),
                        b.constant(Tensor::of({1000, 1}, factors))));
    return must(b.finish());
  };
  auto samples = samplesFromMemory({{Random(2).floats({1000, 64})}});
  OutputFidelity fidelity = must(measureFidelity(scaled(1), scaled(1.5F), *samples))[0];
  // A fiftieth of the rows have 6 dB.
  EXPECT_NEAR(fidelity.sqnr, 6 + 17, 0.5);
  EXPECT_NEAR(fidelity.judgedSqnr, 6, 0.7);
}

TEST(Floor, JudgesADecisionByWhatItReads) {
  Tuned b;
  b.output("class",
           b.op("ArgMax", {b.named("scores").conv(b.x, b.floats({30, 4, 1, 1}))}, {{"axis", 1}}));
  QuantizeSummary summary = must(b.tune({.minSqnr = 30})).summary;
  EXPECT_EQ(summary.fidelity[0].worstPart, "scores");
  EXPECT_LT(summary.fidelity[0].sqnr, 30);
  EXPECT_EQ(summary.int8Share(), 1);
}

TEST(Floor, SeesPastAChoiceBetweenValues) {
  Tuned b;
  ValueId y = b.layer(b.x);
  ValueId number = b.op("Where", {b.op("IsNaN", {y}), b.scalar(0), y});
  b.output("y", b.op("Sin", {b.mul(number, b.scalar(60))}));
  EXPECT_GT(b.fidelityOf(must(b.tune()).graph), 20);
}

TEST(Floor, KeepsProductsInIntegersWhereATableIsAtFault) {
  Random random(1);
  Tensor table = random.floats({4096, 16});
  for (int64_t row = 0; row < 4096; ++row)
    table.mutableValues<float>()[row * 16] = 1e4F;
  Builder b;
  ValueId rows = b.op("Gather", {b.constant(table), b.input("tokens", {50}, ElemKind::Int64)});
  ValueId rest = b.op("Slice", {rows},
                      {{"starts", Shape{0, 1}}, {"sizes", Shape{50, 15}}, {"steps", Ints{1, 1}}});
  b.output("y", b.fullyConnected(rest, b.constant(random.floats({8, 15}))));
  std::vector<std::vector<Tensor>> samples(20);
  for (std::vector<Tensor> &sample : samples)
    sample = {random.integers(Type(ElemKind::Int64, {50}), 0, 4095)};
  QuantizeSummary summary =
      must(quantize(must(prepare(must(b.finish()))), *samplesFromMemory(samples))).summary;
  EXPECT_GT(summary.fidelity[0].sqnr, 35);
  EXPECT_EQ(summary.int8Share(), 1);
}

TEST(Floor, TakesSixteenBitsAndThenFloat) {
  Tuned b;
  b.output("y", b.layer(b.op("Tanh", {b.layer(b.x, 8, 3)}), 4, 3));
  auto sharesAt = [&](double floor) {
    auto [graph, summary] = must(b.tune({.minSqnr = floor}));
    EXPECT_GT(b.fidelityOf(graph), floor);
    return std::array{summary.int8Share(), summary.int16Share(), summary.floatShare()};
  };
  EXPECT_EQ(sharesAt(20), (std::array{1.0, 0.0, 0.0}));
  EXPECT_EQ(sharesAt(55), (std::array{0.0, 1.0, 0.0}));
  EXPECT_EQ(sharesAt(90), (std::array{0.0, 0.0, 1.0}));
  EXPECT_TRUE(failsWith(b.tune({.requireAll = true, .minSqnr = 90}), "output 'y' reaches only"));
}

TEST(Floor, IsNotMisledBySilentSamples) {
  Tuned b;
  b.draw = [](Random &source, int index) {
    return index < 2 ? Tensor::of<float>({1, 4, 6, 6}, {}) : source.floats({1, 4, 6, 6});
  };
  b.output("y", b.conv(b.relu(b.conv(b.x, b.floats({4, 4, 1, 1}))), b.floats({4, 4, 1, 1})));
  for (int count : {3, 6, 40})
    EXPECT_EQ(must(b.tune({}, {}, count)).summary.int8Share(), 1);
}

TEST(Tuning, GivesOneFileOnAnyBackendAndThreads) {
  Tuned b(1, {1, 16, 9, 9});
  ValueId stream = b.relu(b.mul(b.layer(b.x, 32, 3), b.steps(0.8F, {32, 1, 1})));
  ValueId inner = b.layer(b.op("Swish", {b.layer(stream, 32, 3, 32)}), 32);
  b.output("y", b.softmax(b.mean(b.layer(b.add(inner, stream), 10), {2, 3}), 1));
  auto bytesOf = [&](const std::string &backend, int threads) {
    return must(serializeOnnx(must(b.tune({.threads = threads}, {backend, {threads}}, 12)).graph));
  };
  std::string expected = bytesOf("interpreter", 1);
  EXPECT_TRUE(bytesOf("cpu", 1) == expected);
  EXPECT_TRUE(bytesOf("cpu", 3) == expected);
}

/// Notes the ranges of the first input's last dimension that it compiles for.
struct NotingBackend : Backend {
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    DimRange range = graph.type(graph.inputs()[0]).shape().back().bounds();
    std::scoped_lock lock(mutex);
    ranges.push_back(concat(range.lowest, "..", range.highest));
    return makeInterpreter()->compile(graph, options);
  }
  mutable std::mutex mutex;
  mutable std::vector<std::string> ranges;
};

TEST(Tuning, CountsTheWorkAfterLongStridesAndCompilesOnceForKeptSamples) {
  Random random(1);
  Builder b;
  ValueId x = b.input("x", {1, 1, Dim::symbol("samples")});
  x = b.conv(x, b.constant(random.floats({4, 1, 400})), {}, {.strides = {320}});
  b.output("y", b.conv(b.relu(x), b.constant(random.floats({100, 4, 1}))));
  std::vector<std::vector<Tensor>> samples(20);
  for (int i = 0; i < 20; ++i)
    samples[i] = {random.floats({1, 1, 2000 + i})};
  auto backend = std::make_shared<NotingBackend>();
  ASSERT_TRUE(registerBackend("noting", backend));
  QuantizeSummary summary = must(quantize(must(b.finish()), *samplesFromMemory(samples),
                                          {.keepFloat = {"y"}, .minSqnr = 10}, {{"noting", {1}}}))
                                .summary;
  EXPECT_DOUBLE_EQ(summary.int8Share(), 0.8);
  EXPECT_GE(summary.floatMultiplyAdds, 32 * 400);
  // Profiling cannot know the sizes ahead. The study, the float model and the check can.
  EXPECT_EQ(join(backend->ranges, " "), "2000..2000 1..4002 2000..2019 2001..2016 2001..2016");
}

TEST(Tuning, GivesTheGroupsOfALongConvolutionSmallBlocks) {
  Network b(1, {1, 64, 1, 300});
  b.end(b.conv(b.x, b.floats({16, 4, 1, 256}), {}, {}, 16));
  std::vector<Site> sites = findSites(b.graph, {});
  InputModels inputs(sites, 1);
  inputs.add(
      inputs.watch()[0],
      {b.sample.values<float>().data(), b.sample.extents(), denseStrides(b.sample.extents())}, 1);
  ASSERT_TRUE(inputs.finish({}, b.recorded, {}));
  int64_t covered = 0;
  for (const LowerTriangle &block : inputs.of(0).blocks) {
    EXPECT_LE(block.size(), 4608 / 16);
    covered += block.size();
  }
  EXPECT_EQ(covered, 64 * 256);
}

TEST(Tuning, ScalesTheRowsOfNormalizedPositionsWhereAFewAreLoud) {
  Tuned b(1, {1, 40, 32});
  Floats loudness(40, 1);
  loudness[7] = 300;
  ValueId x = b.op("LayerNormalization", {b.x, b.floats({32}), b.floats({32})}, {{"axis", 2}});
  x = b.mul(b.fullyConnected(x, b.floats({64, 32})), b.constant(Tensor::of({40, 1}, loudness)));
  x = b.fullyConnected(b.relu(x), b.floats({32, 64}));
  b.output("y", b.op("LayerNormalization", {x, b.floats({32}), b.floats({32})}, {{"axis", 2}}));
  QuantizedModel model = must(b.tune({.minSqnr = -100}));
  EXPECT_EQ(model.summary.int8Share(), 1);
  EXPECT_GT(b.fidelityOf(model.graph), 28);
}

TEST(Allocation, MeetsALimitAtNearlyTheLeastCost) {
  constexpr int productCount = 7, choiceCount = 3;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    Random random(seed);
    std::vector<Ladder> ladders(productCount, {1});
    double limit = 0;
    for (Ladder &ladder : ladders) {
      double cycles = random.real(1e6, 1e7), error = std::exp(random.real(0, 5));
      ladder.choices = {{{}, false, false, cycles, error},
                        {{16, 8}, false, true, 1.5 * cycles, error / 30},
                        {{32, 32}, false, true, 4 * cycles, 0}};
      limit += error / 5;
    }
    double least = HUGE_VAL;
    for (int all = 0; all < std::pow(choiceCount, productCount); ++all) {
      double cycles = 0, error = 0;
      for (int i = 0, digits = all; i < productCount; ++i, digits /= choiceCount) {
        cycles += ladders[i].choices[digits % choiceCount].cycles;
        error += ladders[i].choices[digits % choiceCount].error;
      }
      least = error <= limit ? std::min(least, cycles) : least;
    }
    std::vector<const Choice *> chosen = allocate(ladders, {limit, HUGE_VAL});
    double cycles = 0;
    for (const Choice *choice : chosen)
      cycles += choice->cycles;
    EXPECT_LE(errorOf(chosen), limit);
    EXPECT_LE(cycles, 1.1 * least);
  }
}

} // namespace
} // namespace qc::test
