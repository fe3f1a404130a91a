// Each fast form of a product with constant weights is taken where it should be, and is exact on
// the inputs that are worst for it.
#include "CpuForms.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

/// Random filters in which every full run has `load` of one sign in each lane.
Array fullRuns(const Extents &shape, int64_t runLength, int load, Random &random) {
  Array weights(shape, Numbers(shape[0] * shape[1] * shape[2] * shape[3]));
  int64_t taps = shape[2] * shape[3];
  for (int64_t window = 0; window < shape[0] * taps; ++window)
    for (int64_t first = 0; first < shape[1]; first += 4 * runLength)
      for (int64_t lane : {0, 2}) {
        int64_t steps = std::min(runLength, (shape[1] - first) / 4);
        double sign = window / taps % 2 == 0 ? 1 : -1;
        for (int unit = 0; unit < load; ++unit) {
          int64_t channel = first + 4 * random.integer(0, steps - 1) + lane + random.integer(0, 1);
          weights.values[(window / taps * shape[1] + channel) * taps + window % taps] += sign;
        }
      }
  return weights;
}

TEST(FastProduct, FindsTheLongestSafeRun) {
  struct Case {
    int64_t run;
    Extents weights;
  };
  Random random(1);
  // Some windows have positions that are no whole number of runs.
  for (const auto &[run, shape] : std::vector<Case>{{1, {16, 64, 1, 1}},
                                                    {2, {16, 64, 1, 1}},
                                                    {4, {19, 24, 3, 3}},
                                                    {8, {40, 72, 1, 1}},
                                                    {8, {8, 20, 3, 3}},
                                                    {16, {16, 128, 1, 1}}}) {
    Trial t;
    addConvolution(t, codesOf(fullRuns(shape, run, 128, random), unscaled(Int8)), {5, 7},
                   unscaled(UInt8, 43), 2, random);
    EXPECT_TRUE(takes(t, "haswell", concat("byte pairs in runs of ", run, ",")));
    t.check(run == 4 ? families : Setups{on("haswell")});
  }
}

TEST(FastProduct, CorrectsForWeightsThatSpoilARun) {
  Random random(2);
  for (int64_t run : {1, 8}) {
    Array weights = fullRuns({100, 256, 1, 1}, run, 128, random);
    // One is just too large, in the last panel, and the others are as large as can be.
    weights.values.back() -= 1;
    weights.values[0] = weights.values[1] = 127;
    weights.values[256 + 6] = weights.values[256 + 7] = -128;
    Trial t;
    addConvolution(t, codesOf(weights, unscaled(Int8)), {3, 3}, unscaled(UInt8), 1, random);
    EXPECT_TRUE(takes(t, "haswell", concat("runs of ", run, ",")));
    EXPECT_TRUE(takes(t, "haswell", "with corrections"));
    t.check({on("nehalem"), on("haswell", 2), on("skylake-avx512")});
  }
}

TEST(FastProduct, ALanesCommonFactorLengthensItsRun) {
  Random random(14);
  for (bool isSpoilt : {false, true}) {
    Array weights = fullRuns({40, 200, 3, 1}, 8, 128, random);
    for (int64_t i = 0; i < std::ssize(weights.values); ++i) {
      int64_t filter = i / 600, channel = i / 3 % 200;
      // The last run is short, so its weights are too large for a factor.
      weights.values[i] *= channel >= 192 ? 1 : 1 + (filter + channel / 32 + channel / 2 % 2) % 4;
    }
    // It has no factor in common with the rest of its lane.
    if (isSpoilt)
      weights.values[600] = -127;
    Trial t;
    addConvolution(t, codesOf(weights, unscaled(Int8)), {5, 7}, unscaled(UInt8, 43), 1, random);
    EXPECT_TRUE(takes(t, "haswell", "runs of 8,"));
    EXPECT_TRUE(takes(t, "haswell", isSpoilt ? "multipliers, with corrections" : "multipliers"));
    t.check(families);
  }
}

/// Windows at the limits of a safe one, of either sign and of both.
Array fullWindows(int64_t channels, int64_t side, Random &random) {
  const std::vector<Numbers> patterns = {
      {64, 64, 64, 64, 1}, {-64, -64, -64, -64, -1}, {127, 1, -128, 1}, {100, 28, -100, -28, 1}};
  Numbers values;
  for (int64_t channel = 0; channel < channels; ++channel) {
    Numbers window = patterns[channel % patterns.size()];
    window.resize(side * side);
    for (int64_t i = 1; i < side * side; ++i)
      std::swap(window[i], window[random.integer(0, i)]);
    values.insert(values.end(), window.begin(), window.end());
  }
  return {{channels, 1, side, side}, values};
}

TEST(FastProduct, SafeDepthwiseWindowsSumInSixteenBits) {
  struct Case {
    int64_t channels, side, stride, width;
    Numbers firstWindow; ///< If there is one, it is just not safe.
  };
  Random random(15);
  for (const auto &[channels, side, stride, width, firstWindow] :
       std::vector<Case>{{64, 3, 1, 7},
                         {88, 3, 2, 70},
                         {64, 5, 1, 41},
                         {125, 5, 2, 9},
                         {64, 3, 1, 7, {64, 64, 64, 64, -2, 0, 0, 0, 0}},
                         {64, 3, 1, 7, {0, 0, 0, 65, 0, 0, 64, 0, 0}},
                         {64, 3, 1, 7, {-1, -128, 0, 0, 0, 0, 0, 0, 0}}}) {
    Array weights = fullWindows(channels, side, random);
    std::ranges::copy(firstWindow, weights.values.begin());
    Tensor w = codesOf(weights, unscaled(Int8));
    Tensor x = codesOf(Array({5, channels, 6, width},
                             [&](const Extents &i) -> double {
                               bool isPositive = weights({i[1], 0, i[2] % side, i[3] % side}) > 0;
                               return i[0] == 4 ? random.integer(0, 255)
                                                : 255 * std::array{true, false, isPositive,
                                                                   !isPositive}[i[0]];
                             }),
                       unscaled(UInt8, 43));
    Tensor bias = random.integers(Type(unscaled(Int32), {channels}), -99999, 99999);
    Window window{{stride, stride}, {0, 0, 1, 1}, {1, 1}};
    Trial t;
    t.expect(t.conv(t.given(x), t.constant(w), t.constant(bias), window, channels),
             withBias(convolved(x, w, window, channels), bias, 1));
    EXPECT_TRUE(takes(t, "haswell", firstWindow.empty() ? "by byte pairs" : "by pairs"));
    t.check(channels == 125 ? families : Setups{on("haswell", 2)});
  }
}

TEST(FastProduct, SpendsNothingOnRunsWithDotProducts) {
  Random random(3);
  Trial t;
  addConvolution(t, codesOf(fullRuns({32, 32, 1, 1}, 8, 128, random), unscaled(Int8)), {2, 2},
                 unscaled(UInt8), 1, random);
  EXPECT_TRUE(takes(t, "alderlake", "byte dots,"));
  EXPECT_TRUE(takes(t, "cascadelake", "byte dots,"));
}

// These take the portable expansions. The instructions themselves run in test_aarch64.py.
TEST(FastProduct, EachArmFamilyHasItsOwnForm) {
  Random random(12);
  for (const auto &[cpu, algorithm] : {std::pair("cortex-a53", "widened bytes,"),
                                       {"cortex-a76", "byte dots,"},
                                       {"neoverse-n2", "byte matrices,"}}) {
    Trial t;
    for (int64_t depth : {7, 12, 45})
      addConvolution(t, random.integers(Type(unscaled(Int8), {13, depth, 1, 1})), {1, 3},
                     unscaled(UInt8, 43), 1, random);
    EXPECT_TRUE(takes(t, cpu, algorithm));
    t.check({on(cpu)});
  }
}

TEST(FastProduct, LargeMatricesGetTheFormatThatTheirCodesAllow) {
  Random random(11);
  Quantization offsets = Quantization::perAxis(
      Int8, 0, Floats(300, 1), random.integers(Type(Int32, {300}), -9, 9).toVector<int32_t>());
  for (const auto &[grid, reach, algorithm] : {std::tuple(unscaled(Int8), 7, "4 bits"),
                                               {unscaled(Int8), 127, "widened bytes"},
                                               {offsets, 50, "byte pairs"}}) {
    Trial t;
    Tensor x = random.integers(Type(unscaled(UInt8, 3), {1, 260}));
    Tensor w = random.integers(Type(grid, {300, 260}), -reach - 1, reach);
    t.expect(t.fullyConnected(t.given(x), t.constant(w)), linear(x, w));
    EXPECT_TRUE(takes(t, "haswell", algorithm));
    t.check({on("haswell", 2), on("alderlake")});
  }
}

TEST(FastProduct, OneOrTwoRowsReadTwoPanelsAtOnce) {
  Random random(13);
  // The last block has too few panels for that, and ends in a part of one.
  constexpr int64_t columns = 611, depth = 512;
  Quantization blocks{
      Int8, Floats(columns * depth / 32, 1), std::vector<int32_t>(columns * depth / 32), 1, 32,
      true};
  for (size_t i = 0; i < blocks.scales.size(); ++i)
    blocks.scales[i] = static_cast<float>(1 + i % 3);
  Trial t;
  for (const auto &[input, grid, reach] : {std::tuple(UInt8, unscaled(Int8), 16),
                                           {UInt8, unscaled(Int8), 127},
                                           {UInt8, blocks, 7},
                                           {UInt8, blocks, 30},
                                           {Int16, unscaled(Int16), 1000}}) {
    Tensor x = random.integers(Type(unscaled(input, 3), {random.integer(1, 2), depth}));
    Tensor w = random.integers(Type(grid, {columns, depth}), -reach, reach);
    Array real({columns, depth}, w.toVector<double>());
    for (size_t i = 0; grid.isBlocked && i < real.values.size(); ++i)
      real.values[i] *= blocks.scales[i / 32];
    t.expect(t.fullyConnected(t.given(x), t.constant(w)), linear(x, real));
  }
  t.check({on("haswell", 2), on("cascadelake")});
}

TEST(FastProduct, SixteenBitsRunAsWords) {
  struct Case {
    Quantization input, weights;
    int64_t lowest, highest;
    std::string algorithm;
  };
  Random random(4);
  for (const auto &[input, grid, lowest, highest, algorithm] : std::vector<Case>{
           {unscaled(Int16, -32768), unscaled(Int8), -9, 9, "words,"},
           {unscaled(Int16, 0x1234), unscaled(Int8), -128, -120, "words in runs of 256,"},
           {unscaled(UInt16, 77), unscaled(Int16), 2040, 2047, "words in runs of 16,"},
           {unscaled(Int16, 32767), unscaled(Int16), -32767, 32767, "words in runs of 1,"},
           {unscaled(Int16), unscaled(Int16), -32768, -32767, "with corrections"},
           {unscaled(Int16, -5), unscaled(Int16, 32767), -32768, 32767, "with corrections"},
           {unscaled(UInt8, 3), unscaled(Int16), -2047, 2047, "words,"},
           {unscaled(Int8, -128), unscaled(Int16), 32000, 32767, "words in runs of 128,"}}) {
    Trial t;
    addConvolution(t, random.integers(Type(grid, {21, 101, 3, 3}), lowest, highest), {4, 4}, input,
                   1, random);
    EXPECT_TRUE(takes(t, "haswell", algorithm));
    t.check({on("x86-64"), on("haswell", 2), on("cascadelake")});
  }
}

TEST(FastProduct, SumsStayInInt32WhileTheWeightsOfEachSignAllow) {
  Random random(12);
  // 65535 * 32768 is the most that fits.
  for (double last : {-512, -513}) {
    Array weights({16, 128, 1, 1}, [&](const Extents &i) {
      return i[1] == 127 ? last : i[1] % 2 == 0 ? 512 : -512;
    });
    Trial t;
    addConvolution(t, codesOf(weights, unscaled(Int16)), {2, 2}, unscaled(Int16, -32768), 1,
                   random);
    EXPECT_TRUE(takes(t, "haswell", last == -512 ? "words," : "words in runs"));
    t.check({on("haswell")});
  }
}

TEST(FastProduct, SixteenBitSumsRequantizeAsInTheInterpreter) {
  Random random(5);
  Trial t;
  Tensor x = random.integers(Type(unscaled(Int16, 11), {2, 40, 4, 5}));
  Tensor w = random.integers(Type(unscaled(Int16), {40, 9, 3, 3}), -2047, 2047);
  Tensor grouped = random.integers(Type(unscaled(Int16), {18, 20, 3, 3}), -2047, 2047);
  Tensor bias = random.integers(Type(unscaled(Int32), {18}));
  Window window{{2, 2}, {1, 1, 1, 1}, {1, 1}};
  for (float scale : {0x1p22F, 3e6F}) {
    Quantization result = Quantization::perTensor(Int16, scale, 1);
    Attributes attributes = {{"strides", window.strides}, {"pads", window.pads}, {"group", 2}};
    t.expect(t.quantized(result).op("Conv", {t.given(x), t.constant(grouped), t.constant(bias)},
                                    attributes),
             withBias(convolved(x, grouped, window, 2), bias, 1));
    t.expect(t.quantized(result).op("ConvTranspose", {t.given(x), t.constant(w)}, attributes),
             convolvedTransposed(x, w, window, {0, 0}, 2));
  }
  t.check();
}

TEST(FastProduct, FewColumnsJoinTheirNeighbours) {
  struct Case {
    Extents weights;
    int64_t groups, stride;
    std::string algorithm;
  };
  Random random(10);
  for (const auto &[shape, groups, stride, algorithm] :
       std::vector<Case>{{{40, 4, 3, 3}, 10, 1, "x8 tiles, across groups"},
                         {{24, 1, 3, 3}, 12, 2, "x8 tiles, across groups"},
                         {{8, 3, 1, 1}, 8, 1, "x8 tiles, across groups"},
                         {{320, 16, 1, 1}, 20, 1, "x16 tiles, across groups"},
                         {{18, 5, 2, 2}, 6, 1, "x8 tiles"},
                         {{4, 3, 3, 7}, 1, 2, "x8 tiles"},
                         {{1, 12, 3, 3}, 1, 1, "x8 tiles"}}) {
    Trial t;
    Tensor x = random.integers(Type(unscaled(UInt8, 43), {2, shape[1] * groups, 4, 16}));
    Tensor w = random.integers(Type(unscaled(Int8), shapeOf(shape)), -30, 30);
    Tensor bias = random.integers(Type(unscaled(Int32), {shape[0]}), -9999, 9999);
    Window window{{stride, stride}, {1, shape[3] / 2, 1, (shape[3] - 1) / 2}, {1, 1}};
    Array sums = withBias(convolved(x, w, window, groups), bias, 1);
    // The order of a convolution's own kernel, so that its results lie side by side.
    Array expected({2, sums.extents[2], sums.extents[3], shape[0]},
                   [&](const Extents &i) { return sums({i[0], i[3], i[1], i[2]}); });
    t.expect(t.transpose(t.conv(t.given(x), t.constant(w), t.constant(bias), window, groups),
                         {0, 2, 3, 1}),
             expected);
    EXPECT_TRUE(takes(t, "haswell", algorithm));
    t.check({on("haswell", 2), on("cascadelake")});
  }
}

TEST(FastProduct, ServesEverySizeInARange) {
  Random random(8);
  Quantization grid = unscaled(UInt8, 9);
  Tensor filters = random.integers(Type(unscaled(Int8), {24, 32, 3, 3}));
  Tensor matrix = codesOf(fullRuns({40, 32, 1, 1}, 4, 128, random), unscaled(Int8));
  Window padded{{1, 1}, {1, 1, 1, 1}, {1, 1}};
  Window plain{{1, 1}, Ints(4), {1, 1}};
  Builder b;
  ValueId x =
      b.input("x", Type(grid, {1, 32, Dim::symbol("h", {1, 40}), Dim::symbol("w", {1, 40})}));
  b.output("windows", b.conv(x, b.constant(filters), {}, padded));
  b.output("points", b.conv(x, b.constant(matrix), {}, plain));
  Runner runner = must(Runner::create(must(b.finish()), on("haswell", 2)));
  for (int64_t round = 0; round < 16; ++round) {
    Tensor input =
        random.integers(Type(grid, {1, 32, round < 8 ? 1 : random.integer(1, 14), round % 8 + 1}));
    std::vector<Tensor> outputs = must(runner.run({&input, 1}));
    EXPECT_EQ(outputs[0].toVector<double>(), convolved(input, filters, padded).values);
    EXPECT_EQ(outputs[1].toVector<double>(), convolved(input, matrix, plain).values);
    EXPECT_TRUE(
        std::ranges::any_of(must(runner.runTimed({&input, 1})), [](const KernelTime &kernel) {
          return kernel.algorithm.starts_with("Winograd");
        }));
  }
}

TEST(FastProduct, RandomLayersAreExactOnEveryFamily) {
  Random random(9);
  for (int round = 0; round < 10; ++round) {
    Trial t;
    for (int layer = 0; layer < 3; ++layer) {
      int64_t taps = random.pick({1, 1, 2, 3});
      int64_t reach = random.pick({7, 14, 30, 70, 127});
      Tensor w = random.integers(
          Type(unscaled(Int8, random.pick({0, 0, 0, 5})),
               {random.integer(1, 300 / (taps * taps)), random.integer(1, 70), taps, taps}),
          -reach - 1, reach);
      addConvolution(t, w, {random.integer(1, 5), random.integer(2, 6)},
                     unscaled(random.pick({UInt8, Int8, Int16}), random.integer(0, 127)),
                     random.integer(1, 2), random);
    }
    t.check({families[round % families.size()]});
  }
}

} // namespace
} // namespace qc::test
