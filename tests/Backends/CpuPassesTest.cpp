// The passes that only the CPU backend has keep every result.
#include "CpuForms.h"

#include <cmath>

namespace qc::test {
namespace {

using enum ElemKind;

TEST(RoundTrips, AreRemovedOnlyWhereEveryCodeComesBack) {
  Array all({256}, [](const Extents &i) { return static_cast<double>(i[0]); });
  Trial t;
  ValueId real =
      t.op("Dequantize", {t.given(codesOf(all, Quantization::perTensor(UInt8, 0.3F, 100)))});
  // The second saturates for the last code, and the third rounds far codes to their neighbours.
  for (auto [divisor, offset] : {std::pair(0.3F, 100.0F), {0.3F, 101.0F}, {0.301F, 100.0F}}) {
    auto number = [&](float value) { return t.constant(Tensor::of({}, std::vector{value})); };
    ValueId steps = t.op("Round", {t.op("Div", {real, number(divisor)})});
    t.expect(t.op("Cast", {t.op("Add", {steps, number(offset)})}, {{"to", "uint8"}}),
             Array({256}, [&](const Extents &i) {
               return std::min(std::nearbyint((i[0] - 100) * 0.3F / divisor) + offset, 255.0F);
             }));
  }
  t.check();
}

/// Two convolutions with a large image between them, and what may follow of their result.
Graph largeStretch(const Dim &batch, const std::function<ValueId(Builder &, ValueId)> &end) {
  Random random(16);
  Builder b;
  Quantization grid = unscaled(UInt8, 9);
  auto layer = [&](ValueId x, int64_t inputs, int64_t outputs, int64_t taps) {
    Tensor weights = random.integers(Type(unscaled(Int8), {outputs, inputs, taps, taps}), -9, 9);
    return b.quantized(Quantization::perTensor(UInt8, static_cast<float>(16 * inputs), 128))
        .op("Conv", {x, b.constant(weights)}, {{"pads", Ints(4, taps / 2)}});
  };
  ValueId wide = layer(b.input("x", Type(grid, {batch, 1, 64, 64})), 1, 32, 3);
  ValueId narrow = layer(wide, 32, 1, 1);
  b.output("narrow", narrow);
  b.output("end", end(b, b.op("Dequantize", {layer(narrow, 1, 2, 3)})));
  return must(b.finish());
}

TEST(SampleLoops, GiveTheInterpretersBytesWhereSamplesMeetAndWhereTheyDoNot) {
  using End = std::function<ValueId(Builder &, ValueId)>;
  Random random(17);
  for (const End &end : std::vector<End>{
           [](Builder &b, ValueId x) { return b.mean(x, {2, 3}, true); },
           [](Builder &b, ValueId x) { return b.op("Sub", {x, b.mean(x, {0}, true)}); },
           [](Builder &b, ValueId x) { return b.op("Softmax", {x}, {{"axis", 0}}); }}) {
    Graph graph = largeStretch(Dim::symbol("batch", {1, 4}), end);
    Runner runner = must(Runner::create(graph, on("haswell", 2)));
    Runner reference = must(Runner::create(graph, {"interpreter"}));
    for (int64_t batch : {3, 1}) {
      Tensor input = random.integers(Type(unscaled(UInt8, 9), {batch, 1, 64, 64}));
      EXPECT_EQ(must(runner.run({&input, 1})), must(reference.run({&input, 1})));
      EXPECT_TRUE(
          std::ranges::any_of(must(runner.runTimed({&input, 1})),
                              [](const KernelTime &kernel) { return kernel.algorithm == "size"; }))
          << "no loop counts the samples";
    }
  }
}

} // namespace
} // namespace qc::test
