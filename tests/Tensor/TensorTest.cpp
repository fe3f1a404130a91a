// Kinds, types and tensors.
#include "Testing.h"
#include "qc/Tensor/Scalars.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;
using Q = Quantization;

template <typename... T>
void expectLimits() {
  for (auto [kind, lowest, highest] : {std::tuple<ElemKind, int64_t, int64_t>(
           kindOf<T>, std::numeric_limits<T>::min(), std::numeric_limits<T>::max())...}) {
    EXPECT_EQ(lowestOf(kind), lowest) << kind;
    EXPECT_EQ(highestOf(kind), highest) << kind;
  }
}

TEST(ElemKind, HasTheLimitsOfItsType) {
  expectLimits<bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t>();
  EXPECT_EQ(highestOf(UInt64), INT64_MAX);
}

TEST(Type, VerifyNamesTheFault) {
  for (const auto &[type, message] : std::vector<std::pair<Type, std::string>>{
           {{Float32, Shape(13, 1)}, "rank 13 is past the limit of 12"},
           {{Float32, {2, -1}}, "shape [2, -1] has a negative dimension"},
           {{Bool, {65536, 65537}}, "past the limit of 4294967296 elements"},
           {{Bool, {0, INT64_MAX, INT64_MAX}}, "past the limit"},
           {{Q::perTensor(Float32, 1, 0), {}}, "cannot be stored as float32"},
           {{Q::perTensor(Int64, 1, 0), {}}, "cannot be stored as int64"},
           {{Q::perTensor(Bool, 1, 0), {}}, "cannot be stored as bool"},
           {{Q::perTensor(Int8, 0, 0), {}}, "scale 0 is not a positive finite number"},
           {{Q::perTensor(Int8, -1, 0), {}}, "scale -1 is not"},
           {{Q::perTensor(Int8, NAN, 0), {}}, "scale nan is not"},
           {{Q::perTensor(Int8, INFINITY, 0), {}}, "scale inf is not"},
           {{Q::perTensor(Int8, 1, 128), {}}, "offset 128 does not fit int8"},
           {{Q::perTensor(UInt8, 1, -1), {}}, "offset -1 does not fit uint8"},
           {{Q{}, {}}, "expected 1 scales and offsets, got 0 and 0"},
           {{Q::perAxis(Int8, 1, {1}, {0}), {1}}, "axis 1 is not a fixed dimension of [1]"},
           {{Q::perAxis(Int8, -1, {1}, {0}), {1}}, "axis -1 is not"},
           {{Q::perAxis(Int8, 0, {1}, {0}), {Dim::symbol("n")}}, "not a fixed dimension of [n]"},
           {{Q::perAxis(Int8, 0, {1}, {0}, 0), {1}}, "block size 0 is not positive"},
           {{Q::perAxis(Int8, 0, {1, 1}, {0}), {2}}, "expected 2 scales and offsets, got 2 and 1"},
           {{Q::perAxis(Int8, 0, {1, 1}, {0, 0}, 2), {5}}, "expected 3 scales"}})
    EXPECT_TRUE(failsWith(type.verify(), message)) << type;
}

TEST(Type, PrintsAndComparesAllItsParts) {
  const std::vector<std::pair<Type, std::string>> types = {
      {{Float32, {Dim::symbol("batch"), 10}}, "float32[batch, 10]"},
      {{Bool, {65536, 65536}}, "bool[65536, 65536]"},
      {{Int8, {2}}, "int8[2]"},
      {{Q::perTensor(Int8, 0.5F, -128), {2}}, "int8<0.5, -128>[2]"},
      {{Q::perTensor(Int8, 0.5F, 127), {2}}, "int8<0.5, 127>[2]"},
      {{Q::perAxis(Int8, 0, {1, 2}, {0, 0}), {2}}, "int8<axis 0>[2]"},
      {{Q::perAxis(Int8, 0, {1}, {0}, 4), {2}}, "int8<axis 0, blocks of 4>[2]"}};
  for (const auto &[type, text] : types) {
    EXPECT_TRUE(type.verify()) << text;
    EXPECT_EQ(concat(type), text);
    for (const auto &[other, otherText] : types)
      EXPECT_EQ(type == other, text == otherText) << text << " and " << otherText;
  }
}

TEST(Type, AQuantizedOneStandsForFloat32) {
  Type codes(Q::perTensor(Int16, 2, 0), {2, 3});
  EXPECT_EQ(codes.real(), Type(Float32, {2, 3}));
  EXPECT_EQ(codes.byteSize(), 12);
  EXPECT_EQ(codes.withShape({6}).quantization(), codes.quantization());
  EXPECT_EQ(Type(Int16, {}).real(), Type(Int16, {}));
}

TEST(Tensor, ValuesFillTheShapeFromTheStart) {
  EXPECT_EQ(Tensor::of<int8_t>({2, 2}, {1, -2}).toVector<int>(), (std::vector{1, -2, 0, 0}));
  EXPECT_EQ(Tensor::of<float>({1}, {1, 2, 3}).toVector<int>(), std::vector{1});
  EXPECT_EQ(Tensor::scalar(true).type(), Type(Bool, {}));
  EXPECT_TRUE(Tensor().bytes().empty());
}

TEST(Tensor, CopiesShareElementsUntilOneIsWritten) {
  Tensor original = Tensor::of<int32_t>({2}, {1, 2});
  const std::byte *shared = original.bytes().data();
  Tensor copy = original;
  Tensor column = original.withType(Type(Int32, {2, 1}));
  EXPECT_EQ(copy.bytes().data(), shared);
  EXPECT_EQ(column.bytes().data(), shared);

  copy.mutableValues<int32_t>()[0] = 7;
  original.mutableValues<int32_t>()[1] = 8;
  EXPECT_EQ(copy.toVector<int>(), (std::vector{7, 2}));
  EXPECT_EQ(original.toVector<int>(), (std::vector{1, 8}));
  EXPECT_EQ(column.toVector<int>(), (std::vector{1, 2}));
  EXPECT_EQ(column.mutableBytes().data(), shared) << "the last owner writes in place";
}

TEST(Tensor, EqualityIsOfTypesAndBytes) {
  EXPECT_EQ(Tensor::scalar(NAN), Tensor::scalar(NAN));
  EXPECT_NE(Tensor::scalar(0.0F), Tensor::scalar(-0.0F));
  EXPECT_NE(Tensor::scalar(0.0F), Tensor::scalar(0));
  EXPECT_NE(Tensor::scalar(1), Tensor::of<int>({1}, {1}));
}

TEST(Tensor, AScalarOfAnIntegerKindSaturates) {
  EXPECT_EQ(scalarOfKind(ElemKind::Int8, 200), Tensor::scalar<int8_t>(127));
  EXPECT_EQ(scalarOfKind(ElemKind::UInt8, -0.5), Tensor::scalar<uint8_t>(0));
  EXPECT_EQ(scalarOfKind(ElemKind::Int32, -2.9), Tensor::scalar<int32_t>(-2));
  EXPECT_EQ(scalarOfKind(ElemKind::Int32, NAN), Tensor::scalar<int32_t>(0));
  EXPECT_EQ(scalarOfKind(ElemKind::Int64, 0x1p63), Tensor::scalar<int64_t>(INT64_MAX));
  EXPECT_EQ(scalarOfKind(ElemKind::Int64, -INFINITY), Tensor::scalar<int64_t>(INT64_MIN));
  EXPECT_EQ(scalarOfKind(ElemKind::Float32, -INFINITY), Tensor::scalar(-INFINITY));
}

} // namespace
} // namespace qc::test
