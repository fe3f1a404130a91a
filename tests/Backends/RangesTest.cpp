// Free dimensions, run-time checks and states, as a Runner serves them.
#include "Trial.h"
#include "qc/Graph/Rewriter.h"

namespace qc::test {
namespace {

using enum ElemKind;

/// Counts compiles, and leaves the work to the CPU backend.
class CountingBackend : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    ++compiles;
    return must(findBackend("cpu"))->compile(graph, options);
  }
  mutable int compiles = 0;
};

Graph selfAttention() {
  Builder b;
  Quantization grid = Quantization::perTensor(Int8, 1.0F / 128, 3);
  ValueId x = b.quantize(b.input("x", {2, Dim::symbol("length"), 24}), grid);
  ValueId keys = b.quantized(grid).transpose(x, {0, 2, 1});
  ValueId weights = b.softmax(b.matMul(x, keys), 2);
  b.output("y", b.matMul(b.quantize(weights, Quantization::perTensor(UInt8, 1.0F / 255, 0)), x));
  return must(b.finish());
}

TEST(Ranges, ManyLengthsTakeFewCompilesAndGiveTheSameBytes) {
  everySetup(); // Fixes the list before another backend joins it.
  auto backend = std::make_shared<CountingBackend>();
  must(registerBackend("tallying", backend));
  Graph graph = selfAttention();
  Runner runner = must(Runner::create(graph, {.backend = "tallying"}));
  Random random(1);
  for (int64_t length = 1; length <= 60; ++length) {
    Tensor x = random.floats({2, length, 24});
    EXPECT_TRUE(hasSameBytes(must(runner.run({&x, 1}))[0], run(graph, {x})[0])) << length;
  }
  EXPECT_LE(backend->compiles, 3);
}

TEST(Ranges, ASizeOutsideTheRangeIsNamed) {
  Runner runner = must(Runner::create(must(boundDims(selfAttention(), {{"length", {2, 9}}}))));
  Tensor x = Random(1).floats({2, 10, 24});
  EXPECT_TRUE(failsWith(runner.run({&x, 1}), "'length' = 10, outside its range of 2..9"));
}

TEST(Ranges, AFreeDimensionMayTurnOutToBroadcast) {
  Builder b;
  b.output("y", b.add(b.input("a", {Dim::symbol("n", {1, 8})}),
                      b.input("b", {Dim::symbol("m", {1, 8})})));
  Runner runner = must(Runner::create(must(b.finish())));
  Tensor three = Tensor::of<float>({3}, {1, 2, 3});
  EXPECT_EQ(must(runner.run(std::array{three, three}))[0], Tensor::of<float>({3}, {2, 4, 6}));
  EXPECT_EQ(must(runner.run(std::array{three, Tensor::of<float>({1}, {5})}))[0],
            Tensor::of<float>({3}, {6, 7, 8}));
  EXPECT_TRUE(
      failsWith(runner.run(std::array{three, Tensor::of<float>({2}, {})}), "do not broadcast"));
}

TEST(Checks, AWindowMustFitAtEverySize) {
  Builder b;
  ValueId x = b.input("x", {1, 1, Dim::symbol("n", {1, 9})});
  b.output("y", b.mean(b.averagePool(x, {3}), {2}));
  Graph graph = must(b.finish());
  for (const RunOptions &setup : everySetup())
    EXPECT_TRUE(failsWith(
        must(Runner::create(graph, setup)).run(std::array{Tensor::of<float>({1, 1, 2}, {})}),
        "does not fit"));
}

TEST(Checks, AnIndexOutOfRangeIsAnError) {
  Builder b;
  ValueId table = b.constant(Tensor::of<float>({3}, {10, 20, 30}));
  ValueId indices = b.input("indices", {2}, Int64);
  b.output("y", b.named("lookup").op("Gather", {table, indices}));
  Graph graph = must(b.finish());
  for (const RunOptions &setup : everySetup()) {
    Runner runner = must(Runner::create(graph, setup));
    for (int64_t wrong : {int64_t{3}, int64_t{-4}, INT64_MAX, INT64_MIN})
      EXPECT_TRUE(failsWith(runner.run(std::array{Tensor::of<int64_t>({2}, {0, wrong})}),
                            "Gather 'lookup': an index is out of range"));
    EXPECT_EQ(must(runner.run(std::array{Tensor::of<int64_t>({2}, {-3, 2})}))[0],
              Tensor::of<float>({2}, {10, 30}));
  }
}

TEST(States, AreFedBackUntilAReset) {
  Builder b;
  ValueId x = b.input("x", {1});
  b.output("total", b.add(b.input("sum", {1}), x));
  b.output("all", b.concat({b.input("past", {Dim::symbol("seen")}), x}, 0));
  Runner runner =
      must(Runner::create(must(b.finish()), {.states = {{"total", "sum"}, {"all", "past"}}}));
  auto step = [&](float value) {
    return must(runner.run(std::array{Tensor::of<float>({1}, {value})}));
  };
  step(1);
  step(2);
  EXPECT_EQ(step(4), (std::vector{Tensor::of<float>({1}, {7}), Tensor::of<float>({3}, {1, 2, 4})}));
  runner.reset();
  EXPECT_EQ(step(5), (std::vector{Tensor::of<float>({1}, {5}), Tensor::of<float>({1}, {5})}));
}

} // namespace
} // namespace qc::test
