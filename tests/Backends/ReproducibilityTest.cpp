// A result's bytes depend neither on the thread count nor on the caller's floating-point modes.
#include "Trial.h"

#include <xmmintrin.h>

namespace qc::test {
namespace {

using enum ElemKind;

/// Each node is large enough to be shared among threads.
Graph residualBlock(bool isQuantized) {
  Random random(1);
  Builder b;
  auto next = [&]() -> Builder & {
    return isQuantized ? b.quantized(Quantization::perTensor(Int8, random.real(0.03F, 0.05F), -9))
                       : b;
  };
  auto weights = [&](const Extents &extents) {
    Type codes(Quantization::perTensor(Int8, 0.003F, 0), shapeOf(extents));
    return b.constant(isQuantized ? random.integers(codes, -64, 64)
                                  : random.floats(extents, -0.2F, 0.2F));
  };
  ValueId dense = weights({24, 24, 3, 3}), depthwise = weights({24, 1, 3, 3});
  Window same = {.pads = {1, 1, 1, 1}};
  ValueId x = b.input("x", {1, 24, 37, 41});
  x = next().op("Identity", {x});
  ValueId y = next().conv(x, dense, {}, same);
  y = next().conv(y, depthwise, {}, same, 24);
  y = next().add(x, y);
  b.output("pooled", next().averagePool(y, {3, 3}));
  b.output("softmax", b.softmax(y, 3));
  b.output("mean", b.mean(y, {0, 1, 2, 3}));
  return must(b.finish());
}

void expectSameBytes(const std::vector<Tensor> &actual, const std::vector<Tensor> &expected) {
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(hasSameBytes(actual.at(i), expected[i])) << "output " << i;
}

TEST(Reproducibility, ThreadsDoNotChangeAByte) {
  std::vector<Tensor> inputs = {Random(2).floats({1, 24, 37, 41})};
  for (bool isQuantized : {false, true}) {
    Graph graph = residualBlock(isQuantized);
    for (const std::string &processor : processors()) {
      std::vector<Tensor> expected =
          run(graph, inputs, {isQuantized ? "interpreter" : "cpu", {1, processor}});
      for (int threads = isQuantized ? 1 : 2; threads <= 3; ++threads) {
        RunOptions setup = {"cpu", {threads, processor}};
        SCOPED_TRACE(describe(setup));
        expectSameBytes(run(graph, inputs, setup), expected);
      }
    }
  }
}

TEST(Reproducibility, OutputsHoldOneNaNPattern) {
  Builder b;
  ValueId x = b.input("x", {4});
  b.output("copied", x);
  b.output("computed", b.op("Sqrt", {b.op("Neg", {x})}));
  Graph graph = must(b.finish());
  Tensor bits = Tensor::of<uint32_t>({4}, {0x7fc00000, 0xffc00000, 0x7f800001, 0xffffffff});
  Type floats(Float32, {4});
  Tensor canonical = Tensor::of({4}, std::vector<uint32_t>(4, 0x7fc00000)).withType(floats);
  for (const RunOptions &setup : everySetup())
    expectSameBytes(run(graph, {bits.withType(floats)}, setup), {canonical, canonical});
}

/// The bits that a host has set in x86's floating-point control register.
class FloatMode : public testing::TestWithParam<unsigned> {
protected:
  FloatMode() {
    Random random(1);
    Builder b;
    ValueId x = b.input("x", {300, 200});
    ValueId codes = b.quantize(x, Quantization::perTensor(Int8, 0.013F, 3));
    ValueId weights =
        b.constant(random.integers(Type(Quantization::perTensor(Int8, 0.007F, 0), {9, 200})));
    b.output("product", b.fullyConnected(codes, weights));
    b.output("rounded", b.op("Round", {x}));
    b.output("denormal", b.mul(b.sigmoid(x), b.scalar(1e-39F)));
    graph = must(b.finish());
    inputs = {random.floats({300, 200}, -2, 2)};
    expected = run(graph, inputs);
  }

  template <typename Work>
  auto inTheMode(Work work) {
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | GetParam());
    auto result = work();
    unsigned after = _mm_getcsr();
    _mm_setcsr(before);
    EXPECT_EQ(after & GetParam(), GetParam()) << "the caller's mode was not put back";
    return result;
  }

  Graph graph;
  std::vector<Tensor> inputs, expected;
};

TEST_P(FloatMode, DoesNotReachARun) {
  for (const RunOptions &setup : everySetup()) {
    SCOPED_TRACE(describe(setup));
    Runner runner = must(Runner::create(graph, setup));
    expectSameBytes(must(inTheMode([&] { return runner.run(inputs); })), expected);
  }
}

TEST_P(FloatMode, DoesNotReachTheCompiler) {
  for (const RunOptions &setup : everySetup()) {
    SCOPED_TRACE(describe(setup));
    Runner runner = must(inTheMode([&] { return Runner::create(graph, setup); }));
    expectSameBytes(must(runner.run(inputs)), expected);
  }
}

constexpr unsigned denormalsAreZero = 0x40;
INSTANTIATE_TEST_SUITE_P(Each, FloatMode,
                         testing::Values(_MM_FLUSH_ZERO_ON | denormalsAreZero, _MM_ROUND_UP,
                                         _MM_ROUND_TOWARD_ZERO));

} // namespace
} // namespace qc::test
