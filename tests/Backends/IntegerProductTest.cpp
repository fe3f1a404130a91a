// Sums of integer products are exact. With scales of 1, a float32 result shows the sum itself.
#include "CpuForms.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

struct Layer {
  std::string name;
  Extents input;
  int64_t outputs;
  Extents kernel;
  Ints strides, pads;

  Window window() const { return {strides, pads, Ints(kernel.size(), 1)}; }
  Shape weightShape(int64_t groups) const {
    Shape shape = {outputs, input[1] / groups};
    shape.insert(shape.end(), kernel.begin(), kernel.end());
    return shape;
  }
  void expectExact(Trial &t, const Tensor &x, const Tensor &w, int64_t groups) const {
    t.expect(t.conv(t.given(x), t.constant(w), {}, window(), groups),
             convolved(x, w, window(), groups));
  }
};

void PrintTo(const Layer &layer, std::ostream *out) { // NOLINT: GoogleTest looks for this name.
  *out << layer.name;
}

enum class Offsets { ZeroWithSafePairs, Zero, PerTensor, PerGroup, PerChannel };

Tensor weightsFor(const Layer &layer, int64_t groups, Offsets offsets, Random &random) {
  Quantization grid = unscaled(Int8, offsets == Offsets::PerTensor ? -5 : 0);
  if (offsets == Offsets::PerGroup || offsets == Offsets::PerChannel) {
    int64_t pairs = offsets == Offsets::PerGroup ? groups : layer.outputs;
    grid = Quantization::perAxis(Int8, 0, Floats(pairs, 1),
                                 random.integers(Type(Int32, {pairs}), -50, 50).toVector<int32_t>(),
                                 layer.outputs / pairs);
  }
  Type type(grid, layer.weightShape(groups));
  return offsets == Offsets::ZeroWithSafePairs ? random.integers(type, -64, 64)
                                               : random.integers(type);
}

void expectExact(Trial &t, const Layer &layer, int64_t groups, Offsets offsets) {
  Random random(groups);
  Tensor x = random.integers(Type(unscaled(UInt8, 43), shapeOf(layer.input)));
  layer.expectExact(t, x, weightsFor(layer, groups, offsets, random), groups);
}

class SmallConvolution : public testing::TestWithParam<Layer> {};

TEST_P(SmallConvolution, IsExact) {
  Trial t;
  using enum Offsets;
  for (auto [groups, offsets] : {std::pair(1, ZeroWithSafePairs),
                                 {4, ZeroWithSafePairs},
                                 {1, Zero},
                                 {1, PerTensor},
                                 {4, PerGroup},
                                 {4, PerChannel}})
    expectExact(t, GetParam(), groups, offsets);
  t.check();
}

INSTANTIATE_TEST_SUITE_P(
    Each, SmallConvolution,
    testing::ValuesIn(std::vector<Layer>{
        {"Unpadded", {1, 32, 14, 14}, 32, {3, 3}, {1, 1}, {0, 0, 0, 0}},
        {"UnpaddedBatch", {2, 32, 28, 14}, 32, {3, 3}, {1, 1}, {0, 0, 0, 0}},
        {"Padded", {1, 32, 28, 14}, 32, {3, 3}, {1, 1}, {1, 1, 1, 1}},
        {"PaddedBatch", {2, 32, 14, 14}, 32, {3, 3}, {1, 1}, {1, 1, 1, 1}},
        {"PaddedAtStart", {1, 32, 14, 14}, 32, {3, 3}, {1, 1}, {1, 1, 0, 0}},
        {"PaddedAtStartBatch", {2, 32, 28, 14}, 32, {3, 3}, {1, 1}, {1, 1, 0, 0}},
        {"Narrowing", {1, 32, 12, 14}, 16, {3, 3}, {1, 1}, {0, 0, 0, 0}},
        {"NarrowingBatch", {2, 32, 16, 14}, 16, {3, 3}, {1, 1}, {0, 0, 0, 0}},
        {"Tiny", {1, 8, 4, 4}, 8, {3, 3}, {1, 1}, {1, 1, 0, 0}},
        {"PointwiseVolume", {1, 8, 4, 7, 7}, 16, {1, 1, 1}, {1, 1, 1}, Ints(6)},
        {"StridedVolume", {1, 8, 8, 14, 14}, 16, {1, 1, 1}, {2, 2, 2}, Ints(6)}}),
    testing::PrintToStringParamName());

class LargeConvolution : public testing::TestWithParam<Layer> {};

TEST_P(LargeConvolution, IsExact) {
  Trial t;
  // The videos take longest, so they get one kind of weights each.
  const Layer &layer = GetParam();
  if (layer.name != "UnevenVideo")
    expectExact(t, layer, 1, Offsets::ZeroWithSafePairs);
  if (layer.name != "Video")
    expectExact(t, layer, layer.input[1] % 4 == 0 ? 4 : 1, Offsets::PerChannel);
  t.check({everySetup().begin() + 1, everySetup().end()});
}

INSTANTIATE_TEST_SUITE_P(
    Each, LargeConvolution,
    testing::ValuesIn(std::vector<Layer>{
        {"Deep", {1, 544, 14, 14}, 544, {3, 3}, {2, 2}, {1, 1, 1, 1}},
        {"Stem", {1, 3, 224, 224}, 64, {7, 7}, {2, 2}, {3, 3, 3, 3}},
        {"Video", {1, 3, 32, 112, 112}, 4, {3, 7, 7}, {1, 2, 2}, {1, 3, 3, 1, 3, 3}},
        {"UnevenVideo", {1, 3, 32, 112, 112}, 4, {3, 7, 7}, {1, 2, 2}, {1, 3, 3, 1, 1, 0}}}),
    testing::PrintToStringParamName());

/// Each filter repeats `pattern` in (row, column, input channel) order, from a different start and
/// with alternating sign.
Tensor patterned(const Shape &shape, const Ints &pattern) {
  Extents n = extentsOf(shape);
  Array weights(n, [&](const Extents &i) {
    int64_t depth = (i[2] * n[3] + i[3]) * n[1] + i[1];
    int64_t weight = pattern[(depth + i[0] / 2 * 2) % pattern.size()];
    return std::min<int64_t>(i[0] % 2 == 0 ? weight : -weight, 127);
  });
  return Tensor::of(n, std::vector<int8_t>(weights.values.begin(), weights.values.end()))
      .withType(Type(unscaled(Int8, 0), shape));
}

/// A batch of all 255, all 0, and 255 where the first filter is positive or where it is negative.
Tensor extremeInputs(Extents extents, const Tensor &weights, const Quantization &grid) {
  Array filters = weights;
  const Extents &n = filters.extents;
  extents[0] = 4;
  Array codes(extents, [&](const Extents &i) {
    double weight = filters({0, i[1] % n[1], i[2] % n[2], i[3] % n[3]});
    return std::array{true, false, weight > 0, weight < 0}[i[0]] ? 255 : 0;
  });
  return Tensor::of(extents, std::vector<uint8_t>(codes.values.begin(), codes.values.end()))
      .withType(Type(grid, shapeOf(extents)));
}

class WorstCase : public testing::TestWithParam<Layer> {};

TEST_P(WorstCase, NeverSaturates) {
  const Layer &layer = GetParam();
  int64_t groups = layer.name == "Depthwise" ? layer.input[1] : 1;
  Trial t;
  int32_t offset = 0;
  for (const Ints &pattern : {
           Ints{64, 64},            // Safe, with nothing to spare.
           Ints{1, 127, 127, -128}, // Safe, but not if the pairs start one weight later.
           Ints{64, 64, 64, 65},    // Just unsafe.
           Ints{-128, -128, 127, 127},
       }) {
    Tensor w = patterned(layer.weightShape(groups), pattern);
    layer.expectExact(t, extremeInputs(layer.input, w, unscaled(UInt8, offset)), w, groups);
    offset += 85;
  }
  t.check();
}

INSTANTIATE_TEST_SUITE_P(Each, WorstCase,
                         testing::ValuesIn(std::vector<Layer>{
                             {"Even", {1, 16, 6, 6}, 16, {3, 3}, {1, 1}, {1, 1, 1, 1}},
                             {"OddChannels", {1, 13, 7, 5}, 19, {3, 3}, {1, 1}, {1, 1, 1, 1}},
                             {"OddPointwise", {1, 7, 3, 3}, 5, {1, 1}, {1, 1}, {0, 0, 0, 0}},
                             {"Colour", {1, 3, 20, 20}, 16, {7, 7}, {2, 2}, {3, 3, 3, 3}},
                             {"Grey", {1, 1, 12, 12}, 9, {5, 5}, {1, 1}, {0, 0, 0, 0}},
                             {"Depthwise", {1, 19, 7, 7}, 19, {3, 3}, {1, 1}, {1, 1, 1, 1}}}),
                         testing::PrintToStringParamName());

TEST(IntegerProduct, OneUnsafePairAmongSafeOnesIsExact) {
  Layer layer = {"", {1, 5, 3, 3}, 17, {3, 3}, {1, 1}, {0, 0, 0, 0}};
  Tensor w = patterned(layer.weightShape(1), {64});
  // In the last filter's last whole pair.
  w.mutableValues<int8_t>()[w.size() - 10] = 65;
  Trial t;
  layer.expectExact(t, extremeInputs(layer.input, w, unscaled(UInt8, 0)), w, 1);
  t.check();
}

Tensor filled(const Type &type, int64_t code) { return Random(0).integers(type, code, code); }

TEST(IntegerProduct, SumsPastInt32AreExact) {
  struct Operands {
    Quantization input;
    int64_t code, weight, depth;
  };
  Trial t;
  for (const auto &[input, code, weight, depth] : std::vector<Operands>{
           {unscaled(UInt8, 0), 255, -128, 65'793}, // The last depth that fits.
           {unscaled(UInt8, 0), 255, -128, 65'794},
           {unscaled(UInt8, 0), 255, 64, 140'000},
           {unscaled(UInt8, 128), 255, 127, 100'000}, // Fits only once the offset is taken off.
           {unscaled(Int8, 127), -128, 127, 70'000},
           {unscaled(Int16, 5), -32768, -128, 1000}}) {
    Tensor x = filled(Type(input, {2, depth}), code);
    Tensor w = filled(Type(unscaled(Int8, 0), {3, depth}), weight);
    t.expect(t.fullyConnected(t.given(x), t.constant(w)), linear(x, w));
  }
  t.check();
}

TEST(IntegerProduct, ABiasAtTheEndOfInt32DoesNotWrap) {
  Tensor x = filled(Type(unscaled(UInt8, 0), {2, 64}), 255);
  Trial t;
  for (int64_t sign : {-1, 1}) {
    Tensor w = filled(Type(unscaled(Int8, 0), {9, 64}), 60 * sign);
    Tensor bias = filled(Type(unscaled(Int32, 0), {9}), INT32_MAX * sign);
    ValueIds operands = {t.given(x), t.constant(w), t.constant(bias)};
    Array expected = withBias(linear(x, w), bias, 1);
    t.expect(t.op("FullyConnected", operands), expected);
    for (float scale : {0x1p25F, 3e7F})
      t.expect(t.quantized(Quantization::perTensor(Int8, scale, 0)).op("FullyConnected", operands),
               expected);
  }
  t.check();
}

TEST(IntegerProduct, SixteenBitAndComputedOperandsAreExact) {
  Random random(1);
  Trial t;
  for (auto [input, weights] :
       {std::pair(Int16, Int16), {UInt16, Int8}, {UInt8, Int16}, {Int8, UInt8}}) {
    Tensor x = random.integers(Type(unscaled(input, 7), {5, 37}));
    Tensor w = random.integers(Type(unscaled(weights, 3), {19, 37}));
    t.expect(t.fullyConnected(t.given(x), t.constant(w)), linear(x, w));
    t.expect(t.fullyConnected(t.given(x), t.given(w)), linear(x, w));
  }
  t.check();
}

TEST(IntegerProduct, PowersOfTwoRoundHalfToEven) {
  Random random(1);
  Tensor x = random.integers(Type(unscaled(Int8, 0), {50, 3}), -9, 9);
  Tensor w = random.integers(Type(unscaled(Int8, 0), {19, 3}), -9, 9);
  Trial t;
  ValueIds operands = {t.given(x), t.constant(w)};
  // An odd offset tells rounding before it is added from rounding after.
  ValueId codes = t.quantized(Quantization::perTensor(Int8, 4, 1)).op("FullyConnected", operands);
  t.expect(t.dequantize(codes),
           mapped(linear(x, w), [](double sum) { return std::nearbyint(sum / 4) * 4; }));
  t.check();
}

} // namespace
} // namespace qc::test
