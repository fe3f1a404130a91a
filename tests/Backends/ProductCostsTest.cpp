// The quantizer spends fidelity by these estimates, so they must show a gain only where there is
// one.
#include "qc/Backends/ProductCosts.h"
#include "Testing.h"

#include <cmath>

namespace qc::test {
namespace {

/// Of a convolution, with a square image and window.
struct Layer {
  int64_t inputs, outputs, size, taps, groups = 1;

  double cost(const std::string &cpu, ProductFormat format) const {
    Builder b;
    Tensor weights(Type(ElemKind::Float32, {outputs, inputs / groups, taps, taps}));
    b.output("y", b.conv(b.input("x", {Dim::symbol("batch"), inputs, size, size}),
                         b.constant(weights), {}, {.pads = Ints(4, taps / 2)}, groups));
    Graph graph = must(b.finish());
    return must(ProductCosts::forCpu(cpu))
        ->cyclesPerMultiplyAdd(graph, graph.nodes().back(), format);
  }
  double gainFromRuns(const std::string &cpu) const {
    return cost(cpu, {.runLength = 1}) / cost(cpu, {.runLength = 8});
  }
};

constexpr Layer pointwise = {256, 256, 14, 1};

TEST(ProductCosts, FallWithLongerRunsAndFewerBits) {
  double last = pointwise.cost("haswell", {32, 32, 0});
  for (ProductFormat format : std::vector<ProductFormat>{
           {16, 16, 0}, {16, 8, 0}, {8, 8, 1}, {8, 8, 2}, {8, 8, 4}, {8, 8, 8}, {8, 8, 16}}) {
    double cost = pointwise.cost("haswell", format);
    EXPECT_LT(cost, last) << format.inputBits << " by " << format.weightBits << ", runs of "
                          << format.runLength;
    last = cost;
  }
  EXPECT_GT(pointwise.cost("haswell", {8, 8, 0}), pointwise.cost("haswell", {8, 8, 1}));
}

TEST(ProductCosts, RunsGainOnlyWhereBytePairsMultiply) {
  EXPECT_GT(pointwise.gainFromRuns("haswell"), 1.25);
  EXPECT_EQ(pointwise.gainFromRuns("alderlake"), 1);
  EXPECT_EQ((Layer{64, 64, 56, 3}.gainFromRuns("haswell")), 1) << "Winograd";
  EXPECT_EQ((Layer{96, 96, 56, 3, 96}.gainFromRuns("haswell")), 1) << "depthwise";
  EXPECT_GT((Layer{3, 32, 112, 5}.gainFromRuns("haswell")), 1.1) << "three channels";
  EXPECT_LT((Layer{2048, 1000, 1, 1}.gainFromRuns("haswell")), 1.02) << "bound by memory";
  EXPECT_LT((Layer{16, 96, 56, 1}.gainFromRuns("haswell")), pointwise.gainFromRuns("haswell"));
}

TEST(ProductCosts, SafeWindowsGainWhereABlockOfBytesIsFilled) {
  auto gain = [](int64_t channels, const std::string &cpu) {
    Layer layer{channels, channels, 56, 3, channels};
    return layer.cost(cpu, {.runLength = 0}) / layer.cost(cpu, {.runLength = 1});
  };
  EXPECT_GT(gain(96, "haswell"), 1.4);
  EXPECT_EQ(gain(16, "haswell"), 1);
  EXPECT_EQ(gain(96, "alderlake"), 1);
  EXPECT_EQ(gain(96, "cortex-a76"), 1);
}

TEST(ProductCosts, FollowArmsInstructions) {
  double last = HUGE_VAL;
  for (const char *cpu : {"cortex-a53", "cortex-a76", "neoverse-n2"}) {
    EXPECT_EQ(pointwise.gainFromRuns(cpu), 1) << cpu;
    EXPECT_LT(pointwise.cost(cpu, {}), 0.8 * last) << cpu;
    last = pointwise.cost(cpu, {});
  }
  EXPECT_GT(pointwise.cost("cortex-a76", {16, 8, 0}), 4 * pointwise.cost("cortex-a76", {}));
}

TEST(ProductCosts, NeedAKnownProcessor) {
  EXPECT_TRUE(failsWith(ProductCosts::forCpu("z80"), "named 'z80'"));
}

} // namespace
} // namespace qc::test
