// Winograd convolution is taken where it should be, and is exact.
#include "CpuForms.h"

namespace qc::test {
namespace {

using enum ElemKind;

TEST(Winograd, IsExactAtTheEndsOfItsRanges) {
  struct Case {
    Extents weights, size;
    int32_t offset;
    std::string form;
  };
  Random random(6);
  // 255 * 128 * 9 * 114 is the most that fits the 26 bits of F(4x4, 3x3).
  for (const auto &[shape, size, offset, form] :
       std::vector<Case>{{{16, 114, 3, 3}, {8, 9}, 0, "F(4x4"},
                         {{16, 115, 3, 3}, {8, 9}, 0, "F(2x4"},
                         {{43, 37, 3, 3}, {11, 16}, 200, "F(4x4"},
                         {{24, 32, 3, 3}, {2, 21}, 128, "F(2x4"},
                         {{72, 48, 3, 3}, {2, 3}, 255, "F(2x2"}}) {
    // The first filters are even, and checkered, which is worst for the transforms.
    Array weights(shape, [&](const Extents &i) -> double {
      bool isDark = (i[2] + i[3]) % 2 == 0;
      return i[0] < 4 ? (std::array{false, true, isDark, !isDark}[i[0]] ? 127 : -128)
                      : random.integer(-128, 127);
    });
    Trial t;
    addConvolution(t, codesOf(weights, unscaled(Int8)), size, unscaled(UInt8, offset), 1, random);
    EXPECT_TRUE(takes(t, "haswell", "Winograd " + form));
    t.check(offset == 200 ? families : Setups{on("haswell", 2)});
  }
}

TEST(Winograd, TransformsTheWeightsOfALargeModelAsItRuns) {
  Random random(9);
  Window padded{{1, 1}, {1, 1, 1, 1}, {1, 1}};
  for (const auto &[shape, form] :
       {std::pair<Extents, std::string>{{214, 113, 3, 3}, "F(4x4"}, {{150, 231, 3, 3}, "F(2x4"}}) {
    // The first two filters are all lowest and all highest.
    Array weights(shape, [&](const Extents &i) -> double {
      return i[0] < 2 ? i[0] * 255 - 128 : random.integer(-128, 127);
    });
    Tensor filters = codesOf(weights, unscaled(Int8));
    Tensor input = random.integers(Type(unscaled(UInt8, 3), {1, shape[1], 8, 15}));
    Builder b;
    b.output("y", b.conv(b.input("x", input.type()), b.constant(filters), {}, padded));
    ValueId row = b.input("row", Type(Int64, {1}));
    b.output("ballast", b.op("Gather", {b.constant(Tensor(Type(Float32, {1 << 20, 4}))), row}));
    Graph graph = must(b.finish());
    std::vector inputs = {input, Tensor(Type(Int64, {1}))};
    Numbers sums = convolved(input, filters, padded).values;
    std::vector<float> expected(sums.begin(), sums.end());
    for (const char *cpu : {"haswell", "cascadelake", "cortex-a53"}) {
      Runner runner = must(Runner::create(graph, on(cpu, 2)));
      EXPECT_EQ(must(runner.run(inputs))[0].toVector<float>(), expected) << cpu;
      auto isFromTaps = [&](const KernelTime &kernel) {
        return kernel.algorithm.starts_with("Winograd " + form) &&
               kernel.algorithm.ends_with("taps");
      };
      EXPECT_TRUE(std::ranges::any_of(must(runner.runTimed(inputs)), isFromTaps)) << cpu;
    }
  }
}

TEST(Winograd, SharesBatchesAndColumnsAmongThreads) {
  Random random(7);
  Trial t;
  addConvolution(t, random.integers(Type(unscaled(Int8), {136, 32, 3, 3})), {10, 13},
                 unscaled(UInt8, 7), 1, random);
  EXPECT_TRUE(takes(t, "haswell", "Winograd"));
  t.check({on("haswell"), on("haswell", 3)});
}

} // namespace
} // namespace qc::test
