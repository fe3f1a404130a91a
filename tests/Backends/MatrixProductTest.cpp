// Matrix products whose weights are computed, or stored in blocks of 4 or 8 bits.
#include "Trial.h"

namespace qc::test {
namespace {

using enum ElemKind;

constexpr Tolerance summed = {1e-5, 1e-4};

TEST(MatrixProduct, OfTwoQuantizedTensors) {
  Trial t;
  Random random(1);
  for (const Extents &sizes :
       {Extents{1, 64, 5}, Extents{13, 1, 40}, Extents{9, 37, 17}, Extents{20, 8, 3}}) {
    Tensor a =
        random.integers(Type(Quantization::perTensor(Int8, 0.01F, -128), {sizes[0], sizes[1]}));
    Tensor b = random.integers(Type(Quantization::perTensor(random.pick({Int8, UInt8}), 0.02F, 100),
                                    {sizes[2], sizes[1]}));
    t.expect(t.matMul(t.given(a), t.transpose(t.given(b), {1, 0})), linear(a, b), summed);
    t.expect(t.fullyConnected(t.given(a), t.given(b)), linear(a, b), summed);
  }
  t.check();
}

TEST(MatrixProduct, WithWeightsInBlocks) {
  Trial t;
  Random random(2);
  for (int round = 0; round < 8; ++round) {
    int64_t rows = random.integer(1, 9), depth = random.integer(1, 90),
            columns = random.integer(1, 40);
    Quantization grid{
        random.pick({Int8, UInt8}), {}, {}, 1, random.pick({8, 32, 12}), true, round % 4 != 0};
    int64_t blocks = grid.pairShape({columns, depth})[1].value();
    bool hasOffsets = random.chance(0.3F);
    for (int64_t i = 0; i < columns * blocks; ++i) {
      grid.scales.push_back(random.real(0.001F, 0.01F));
      grid.offsets.push_back(hasOffsets ? random.integer(0, 7)
                                        : (grid.lowestCode() + grid.highestCode() + 1) / 2);
    }
    Tensor w = random.integers(Type(grid, {columns, depth}), grid.lowestCode(), grid.highestCode());
    Numbers codes = w.toVector<double>();
    Array real({columns, depth}, [&](const Extents &at) {
      int64_t pair = at[0] * blocks + at[1] / grid.blockSize;
      return (codes[at[0] * depth + at[1]] - grid.offsets[pair]) * grid.scales[pair];
    });
    Tensor x = random.integers(
        Type(Quantization::perTensor(Int8, 0.01F, random.pick({-128, 5})), {rows, depth}));
    t.expect(t.fullyConnected(t.given(x), t.constant(w)), linear(x, real), summed);
    t.expect(t.dequantize(t.constant(w)), real, summed);
  }
  t.check();
}

} // namespace
} // namespace qc::test
