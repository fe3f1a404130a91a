// Parameters, histograms and calibration.
#include "Testing.h"

#include "qc/Quantization/Calibration.h"
#include "qc/Quantization/EvenBins.h"
#include "qc/Quantization/FixedPoint.h"
#include "qc/Tensor/Codes.h"

#include <cfloat>
#include <cmath>

namespace qc::test {
namespace {

constexpr std::array schemas = {Schema::Asymmetric, Schema::Symmetric, Schema::SymmetricUnsigned,
                                Schema::PowerOfTwo};
constexpr std::array widths = {ElemKind::Int8, ElemKind::Int16, ElemKind::Int32};

TEST(Parameters, MatchTheTable) {
  struct Row {
    RealRange range;
    std::array<std::pair<double, int>, 4> expected; // Scale * 255 and offset, by schema.
  };
  for (const Row &row : std::vector<Row>{
           {{0, 6}, {{{6, -128}, {12, 0}, {6, -128}, {255.0 / 16, 0}}}},
           {{-3, 3}, {{{6, 0}, {6, 0}, {6, 0}, {255.0 / 32, 0}}}},
           {{-2, 5}, {{{7, -55}, {10, 0}, {10, 0}, {255.0 / 16, 0}}}},
           {{2, 5}, {{{5, -128}, {10, 0}, {5, -128}, {255.0 / 16, 0}}}},
           {{-8, -2}, {{{8, 127}, {16, 0}, {16, 0}, {255.0 / 16, 0}}}},
           {{0, 0}, {{{25.5, 0}, {25.5, 0}, {25.5, 0}, {255.0 / 8, 0}}}},
       })
    for (size_t i = 0; i < schemas.size(); ++i) {
      SCOPED_TRACE(concat(row.range.min, "..", row.range.max, " under schema ", i));
      Quantization chosen = chooseParameters(row.range, schemas[i]);
      EXPECT_NEAR(chosen.scales[0], row.expected[i].first / 255, 0.001);
      EXPECT_EQ(chosen.offsets[0], row.expected[i].second);
    }
  EXPECT_FLOAT_EQ(chooseParameters({-8, 1}, Schema::Symmetric).scales[0], 8.0F / 128);
  EXPECT_FLOAT_EQ(chooseParameters({-1, 8}, Schema::Symmetric).scales[0], 8.0F / 127);
}

TEST(Parameters, AreLegalForAnyRange) {
  for (RealRange range :
       {RealRange{-INFINITY, INFINITY}, {0, FLT_MAX}, {-1e-44F, 0}, {NAN, NAN}, {-1, 3}})
    for (Schema schema : schemas)
      for (ElemKind storage : widths) {
        Quantization chosen = chooseParameters(range, schema, storage);
        EXPECT_TRUE(std::isnormal(chosen.scales[0]) && std::isnormal(1 / chosen.scales[0]));
        EXPECT_TRUE(checkParameters(chosen, schema));
        EXPECT_TRUE(Type(chosen, {}).verify());
      }
  EXPECT_EQ(chooseParameters({-INFINITY, INFINITY}, Schema::Symmetric).offsets[0], 0);
  Quantization lopsided = chooseParameters({-1, 2}, Schema::Asymmetric);
  EXPECT_TRUE(failsWith(checkParameters(lopsided, Schema::Symmetric), "offset -43"));
  EXPECT_TRUE(failsWith(checkParameters(lopsided, Schema::SymmetricUnsigned), "offset -43"));
  EXPECT_TRUE(failsWith(checkParameters(lopsided, Schema::PowerOfTwo), "scale"));
}

TEST(Parameters, KeepALoneValue) {
  for (float value : {0.0F, 1.3F, -1.3F, 0.3F, -0.3F, 3e-7F, -3e-7F, 3e7F, -3e7F})
    for (Schema schema : std::span(schemas).first(3))
      for (ElemKind storage : widths) {
        Quantization chosen = chooseParameters({value, value}, schema, storage);
        int64_t code = quantizeValue(value, chosen.scales[0], chosen.offsets[0], storage);
        EXPECT_TRUE(std::in_range<int32_t>(code - chosen.offsets[0]));
        float back = dequantizeValue(code, chosen.scales[0], chosen.offsets[0], storage);
        EXPECT_EQ(std::nextafter(back, value), value) << storage;
      }
}

TEST(Parameters, CoverFloat32AndFloat16Tensors) {
  Floats values = {-2.5, 0, 0.125, 1, 4.75};
  for (const Tensor &tensor :
       {Tensor::of({5}, values), Tensor::of({5}, std::vector<Half>(values.begin(), values.end()))})
    for (Schema schema : schemas)
      for (ElemKind storage : widths) {
        Quantization chosen = must(chooseParametersFor(tensor, schema, storage));
        EXPECT_TRUE(chosen == chooseParameters({-2.5, 4.75}, schema, storage));
        Floats back = dequantizeTensor(quantizeTensor(tensor, chosen)).toVector<float>();
        for (size_t i = 0; i < values.size(); ++i)
          EXPECT_NEAR(back[i], values[i], chosen.scales[0] * 0.501 + 5e-7);
      }
  EXPECT_TRUE(failsWith(chooseParametersFor(Tensor::scalar(1), Schema::Symmetric), "int32"));
  EXPECT_TRUE(
      failsWith(chooseParametersFor(Tensor(), Schema::Symmetric, ElemKind::Int8, 1), "axis 1"));
}

TEST(Parameters, AlongAnAxisAreThoseOfEachSliceAlone) {
  Tensor tensor = Random(1).floats({5, 5, 5}, -3, 9);
  for (auto [axis, stride] : {std::pair(0, 25), {1, 5}, {2, 1}})
    for (int step : {1, 2, 5})
      for (Schema schema : schemas) {
        Tensor codes = quantizeTensor(
            tensor, must(chooseParametersFor(tensor, schema, ElemKind::Int8, axis, step)));
        std::map<int, std::pair<Floats, Ints>> slices;
        for (int i = 0; i < tensor.size(); ++i) {
          slices[i / stride % 5 / step].first.push_back(tensor.values<float>()[i]);
          slices[i / stride % 5 / step].second.push_back(codes.values<int8_t>()[i]);
        }
        for (const auto &slice : slices) {
          const auto &[values, together] = slice.second;
          Quantization alone =
              chooseParameters({std::ranges::min(values), std::ranges::max(values)}, schema);
          EXPECT_EQ(
              quantizeTensor(Tensor::of({std::ssize(values)}, values), alone).toVector<int64_t>(),
              together);
        }
      }
}

TEST(FixedPointScale, MultipliesAsTheRealScaleDoes) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    float scale = std::exp2(round < 24 ? round - 22 : random.real(std::log2(1.6e-7F), 1));
    FixedPointScale fixed = must(FixedPointScale::of(scale));
    for (int code = -128; code < 128; ++code) {
      auto sum = static_cast<int32_t>(std::round(code / scale));
      ASSERT_NEAR(fixed.apply(sum), code, 1) << scale;
      sum = static_cast<int32_t>(random.integer(-1000, 1000));
      ASSERT_EQ(fixed.apply(sum, 3), std::nearbyint(sum * double{scale}) + 3) << scale;
    }
  }
}

TEST(FixedPointScale, OfAPowerOfTwoIsABareShiftOrMultiply) {
  EXPECT_TRUE(must(FixedPointScale::of(0.125)) == (FixedPointScale{1, 3}));
  EXPECT_TRUE(must(FixedPointScale::of(8)) == (FixedPointScale{8, 0}));
  EXPECT_EQ(must(FixedPointScale::of(0x1p30)).apply(-3), INT32_MIN);
  EXPECT_EQ(must(FixedPointScale::of(1e-40F)).apply(INT32_MAX), 0);
  for (float scale : {0.0F, -1.0F, NAN, 0x1p31F})
    EXPECT_TRUE(failsWith(FixedPointScale::of(scale), "no fixed-point form"));
}

TEST(EvenBins, Rebin) {
  using Counts = std::vector<double>;
  EXPECT_EQ((EvenBins{0, 1, {1, 2, 3, 4}}).rebinned(-1, 1, 4).counts, (Counts{0, 0, 3, 7}));
  EXPECT_EQ((EvenBins{-1, 1, {2, 4, 6, 8}}).rebinned(0, 1, 4).counts, (Counts{3, 3, 4, 4}));
  EXPECT_EQ((EvenBins{0, 1, {}}).rebinned(-1, 1, 4).counts, Counts());
  EXPECT_EQ((EvenBins{1, 1, {5}}).rebinned(0, 1, 2).counts, (Counts{0, 5}));
  EXPECT_EQ(EvenBins::of({1, -1, {2, 4}, 9}).rebinned(-2, 2, 4).counts, (Counts{1, 1, 2, 2}));
}

TEST(EvenBins, GiveTheMean) {
  EXPECT_EQ((EvenBins{-10, 10, {64, 64}}).mean(), 0);
  EXPECT_EQ((EvenBins{-10, 10, {0, 64}}).mean(), 5);
  EXPECT_EQ((EvenBins{0, 10, {64, 0}}).mean(), 2.5);
  EXPECT_EQ(EvenBins().mean(), 0);
}

/// Values of very different sizes, with zeros, NaN and infinities among them.
std::vector<float> wildValues(Random &random) {
  std::vector<float> values;
  for (int stretch = 0; stretch < 4; ++stretch) {
    float reach = random.pick({1e-42F, 1e-30F, 0.01F, 1.0F, 4.0F, 1e38F});
    float lowest = random.pick({0.0F, -reach});
    for (int64_t count = random.integer(0, 300); count > 0; --count)
      values.push_back(random.chance(0.1F) ? random.pick({0.0F, -0.0F, NAN, -INFINITY, reach})
                                           : random.real(lowest, reach));
  }
  return values;
}

TEST(Histogram, CountsExactlyHoweverValuesAreSplit) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::vector<float> values = wildValues(random);
    Histogram whole;
    whole.add(values);
    ASSERT_LE(whole.counts.size(), Histogram::maxBins);
    if (whole.widthExponent > Histogram::minWidthExponent)
      EXPECT_GT(whole.counts.size(), Histogram::maxBins / 2);

    Histogram naive{whole.widthExponent, whole.firstBin,
                    std::vector<uint64_t>(whole.counts.size())};
    for (double value : values)
      if (value == 0 || !std::isfinite(value))
        ++(value == 0 ? naive.zeros : naive.nonFinite);
      else
        ++naive.counts.at(std::floor(std::ldexp(value, -naive.widthExponent)) - naive.firstBin);
    EXPECT_TRUE(whole == naive);

    std::array<Histogram, 2> parts;
    for (std::span<const float> rest = values; !rest.empty();) {
      size_t count = random.integer(1, std::min<int64_t>(200, std::ssize(rest)));
      parts[random.integer(0, 1)].add(rest.last(count));
      rest = rest.first(rest.size() - count);
    }
    parts[0].merge(parts[1]);
    EXPECT_TRUE(parts[0] == whole);
  }
}

TensorProfile profileOf(std::span<const float> values) {
  TensorProfile tensor{{std::ranges::min(values), std::ranges::max(values)}};
  tensor.histogram.add(values);
  return tensor;
}

TEST(Calibration, PercentileCutsRareValuesWithLargeCounts) {
  TensorProfile tensor = profileOf(std::vector{0.5F});
  for (int doublings = 0; doublings < 34; ++doublings)
    tensor.histogram.merge(Histogram(tensor.histogram));
  tensor.histogram.add(std::vector(3000, 1000.0F));
  tensor.range.max = 1000;
  EXPECT_EQ(tensor.histogram.total(), (uint64_t{1} << 34) + 3000);
  EXPECT_NEAR(calibrate(tensor, Calibration::Percentile, Schema::Asymmetric).max, 0.5,
              tensor.histogram.edge(1));
  EXPECT_EQ(calibrate(tensor, Calibration::MinMax, Schema::Asymmetric).max, 1000);
}

TEST(Calibration, KeepsWhatHasNoTail) {
  TensorProfile uniform = profileOf(Random(1).floats({100000}, -4, 1).values<float>());
  for (Calibration method :
       {Calibration::Auto, Calibration::Percentile, Calibration::Mse, Calibration::Kl}) {
    RealRange range = calibrate(uniform, method, Schema::Asymmetric);
    EXPECT_NEAR(range.min, -4, 0.01);
    EXPECT_NEAR(range.max, 1, 0.01);
    EXPECT_EQ(calibrate({{-1, 2}}, method, Schema::Asymmetric), (RealRange{-1, 2}));
    std::vector<float> sparse(100000);
    sparse[5] = 7;
    EXPECT_EQ(calibrate(profileOf(sparse), method, Schema::Asymmetric), (RealRange{0, 7}));
  }
}

TEST(Calibration, MseComesCloseToTheBestRange) {
  Random random(2);
  Tensor values = random.floats({400000}, 1e-7F, 1);
  for (float &value : values.mutableValues<float>())
    value = std::log(value) * random.pick({-1.0F, 0.3F});
  values.mutableValues<float>()[0] = 40;
  TensorProfile tensor = profileOf(values.values<float>());
  for (Schema schema : schemas) {
    auto sqnrOf = [&](RealRange range) {
      return sqnr(dequantizeTensor(quantizeTensor(values, chooseParameters(range, schema))),
                  values);
    };
    double chosen = sqnrOf(calibrate(tensor, Calibration::Mse, schema));
    for (float max : {10.0F, 20.0F, 30.0F, 40.0F})
      EXPECT_GT(chosen, sqnrOf({tensor.range.min, max}) - 0.05) << max;
  }
}

/// Exponential tails, the lower one shorter, and one value far out.
Tensor lopsidedValues() {
  Random random(3);
  Tensor values = random.floats({200000}, 1e-7F, 1);
  for (float &value : values.mutableValues<float>())
    value = std::log(value) * random.pick({-1.0F, 0.2F});
  values.mutableValues<float>()[0] = 60;
  return values;
}

TEST(Calibration, KlCutsOutliersAtEachEndAlone) {
  TensorProfile tensor = profileOf(lopsidedValues().values<float>());
  RealRange range = calibrate(tensor, Calibration::Kl, Schema::Asymmetric);
  EXPECT_TRUE(range.max > 8 && range.max < 16) << range.max;
  EXPECT_TRUE(range.min < -1.6 && range.min >= tensor.range.min) << range.min;

  TensorProfile sparse = tensor;
  sparse.histogram.zeros += 1'000'000'000;
  EXPECT_EQ(calibrate(sparse, Calibration::Kl, Schema::Asymmetric), range);
  TensorProfile spiked = tensor;
  spiked.histogram.add(std::vector(200000, 0.7F));
  EXPECT_NEAR(calibrate(spiked, Calibration::Kl, Schema::Asymmetric).max, range.max, 1);
}

TEST(Calibration, KlKeepsTheRangeOfAnEmptyHistogram) {
  for (const Histogram &histogram : {Histogram(), Histogram{0, -1, {0, 0, 0}}, {.zeros = 9}})
    EXPECT_EQ(calibrate({{-1, 2}, histogram}, Calibration::Kl, Schema::Symmetric),
              (RealRange{-1, 2}));
}

TEST(Calibration, SixteenBitsHaveRoomForOutliers) {
  TensorProfile tensor = profileOf(lopsidedValues().values<float>());
  for (Calibration method : {Calibration::Auto, Calibration::Mse, Calibration::Kl})
    EXPECT_EQ(calibrate(tensor, method, Schema::Asymmetric, ElemKind::Int16).max, 60);
  EXPECT_LT(calibrate(tensor, Calibration::Mse, Schema::Asymmetric).max, 60);
}

} // namespace
} // namespace qc::test
