// Quantizing constants, against the documented arithmetic written with libm.
#include "qc/Tensor/Codes.h"
#include "Testing.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

int64_t nearestCode(float real, float scale, int32_t offset, ElemKind storage) {
  double steps = storage == Int32 ? real * (1.0 / scale) : real * (1.0F / scale);
  if (std::isnan(steps))
    return offset;
  return std::clamp<double>(std::nearbyint(steps) + offset, lowestOf(storage), highestOf(storage));
}

TEST(Codes, AgreeWithTheFormula) {
  Random random(1);
  for (int i = 0; i < 20'000; ++i) {
    ElemKind storage = random.pick({Int8, UInt8, Int16, UInt16, Int32});
    auto anyCode = [&] { return random.integer(lowestOf(storage), highestOf(storage)); };
    float scale = random.chance() ? std::exp2(random.real(-30, 10)) : 0.25F;
    int64_t offset = anyCode(), code = anyCode();
    float real = (code - offset + random.pick({0.0F, 0.5F, random.real(-300, 300)})) * scale;
    SCOPED_TRACE(concat(storage, "<", scale, ", ", offset, "> of ", real, " and ", code));
    ASSERT_EQ(quantizeValue(real, scale, offset, storage),
              nearestCode(real, scale, offset, storage));
    ASSERT_EQ(dequantizeValue(code, scale, offset, storage),
              static_cast<float>(static_cast<double>(code - offset) * scale));
  }
}

TEST(Codes, RoundHalfToEvenBeforeTheOffset) {
  for (auto [real, code] : {std::pair(0.5F, 1), {1.5F, 3}, {2.5F, 3}, {-0.5F, 1}, {-1.5F, -1}})
    EXPECT_EQ(quantizeValue(real, 1, 1, Int8), code) << real;
}

TEST(Codes, SpecialValuesSaturateOrGiveTheOffset) {
  for (ElemKind storage : {Int8, UInt8, Int16, UInt16, Int32}) {
    for (float huge : {INFINITY, 3e38F}) {
      EXPECT_EQ(quantizeValue(huge, 0.1F, 7, storage), highestOf(storage));
      EXPECT_EQ(quantizeValue(-huge, 0.1F, 7, storage), lowestOf(storage));
    }
    for (float nothing : {NAN, -0.0F, 1e-45F})
      EXPECT_EQ(quantizeValue(nothing, 0.1F, 7, storage), 7);
    EXPECT_EQ(quantizeValue(0, 1e-45F, 7, storage), 7) << "the scale's reciprocal is infinite";
  }
}

TEST(Codes, EachBlockAlongAnAxisHasItsOwnParameters) {
  Random random(1);
  Tensor real = random.floats({5, 5, 5}, -9, 9);
  for (auto [axis, stride] : {std::pair(0, 25), {1, 5}, {2, 1}}) {
    Quantization grid = Quantization::perAxis(Int8, axis, {0.05F, 0.1F, 0.3F}, {-9, 0, 30}, 2);
    Tensor codes = quantizeTensor(real, grid);
    Tensor back = dequantizeTensor(codes);
    ASSERT_EQ(codes.type(), Type(grid, {5, 5, 5}));
    for (int i = 0; i < real.size(); ++i) {
      int pair = i / stride % 5 / 2;
      int64_t code =
          nearestCode(real.values<float>()[i], grid.scales[pair], grid.offsets[pair], Int8);
      ASSERT_EQ(codes.values<int8_t>()[i], code);
      ASSERT_EQ(back.values<float>()[i], (code - grid.offsets[pair]) * grid.scales[pair]);
    }
  }
}

TEST(Codes, AgreeWithTheFormulaInEveryLayout) {
  Random random(2);
  for (int round = 0; round < 300; ++round) {
    int64_t outer = random.pick({1, 2, 37}), length = random.pick({1, 3, 32, 45});
    int64_t inner = random.pick({1, 1, 5, 33}), blockSize = random.pick({1, 1, 2, 40});
    Quantization grid{random.pick({Int8, UInt8, Int16, UInt16, Int32}),
                      {},
                      {},
                      1,
                      blockSize,
                      random.chance(0.3F)};
    int64_t blocks = (length + blockSize - 1) / blockSize;
    while (std::ssize(grid.scales) < blocks * (grid.isBlocked ? outer * inner : 1)) {
      grid.scales.push_back(random.pick({0.25F, random.real(1e-4F, 1)}));
      grid.offsets.push_back(random.integer(0, 127));
    }
    Tensor real = random.floats({outer, length, inner}, -40, 40);
    for (int i = 0; i < 8; ++i)
      real.mutableValues<float>()[random.integer(0, real.size() - 1)] =
          random.pick({NAN, INFINITY, -3e38F, -2e6F, 0.125F, 0.375F});
    Tensor codes = quantizeTensor(real, grid);
    Ints stored = codes.toVector<int64_t>();
    Floats given = real.toVector<float>(), back = dequantizeTensor(codes).toVector<float>();
    for (int64_t i = 0; i < real.size(); ++i) {
      int64_t pair = i / inner % length / blockSize;
      if (grid.isBlocked)
        pair = (i / inner / length * blocks + pair) * inner + i % inner;
      double scale = grid.scales[pair];
      ASSERT_EQ(stored[i], nearestCode(given[i], scale, grid.offsets[pair], grid.storage)) << round;
      ASSERT_EQ(back[i], static_cast<float>((stored[i] - grid.offsets[pair]) * scale)) << round;
    }
  }
}

TEST(Codes, AnEmptyTensorStaysEmpty) {
  Tensor empty(Type(Float32, {2, 0}));
  EXPECT_EQ(dequantizeTensor(quantizeTensor(empty, Quantization::perAxis(Int8, 0, {1, 2}, {0, 0}))),
            empty);
}

} // namespace
} // namespace qc::test
