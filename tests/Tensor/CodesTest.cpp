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

TEST(Codes, AnEmptyTensorStaysEmpty) {
  Tensor empty(Type(Float32, {2, 0}));
  EXPECT_EQ(dequantizeTensor(quantizeTensor(empty, Quantization::perAxis(Int8, 0, {1, 2}, {0, 0}))),
            empty);
}

} // namespace
} // namespace qc::test
