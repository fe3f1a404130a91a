// The runner, the registry and observers.
#include "Trial.h"
#include "qc/Backends/KernelProfile.h"

#include <numeric>

namespace qc::test {
namespace {

using enum ElemKind;

/// a + b, both [n, 2].
Graph sumOfPairs() {
  Builder b;
  ValueId first = b.input("a", {Dim::symbol("n"), 2});
  b.output("sum", b.add(first, b.input("b", {Dim::symbol("n"), 2})));
  return must(b.finish());
}

TEST(Runner, TakesAnySizeOfAFreeDimension) {
  Random random(1);
  for (const std::string &backend : backendNames()) {
    Runner runner = must(Runner::create(sumOfPairs(), {backend}));
    for (int64_t rows : {3, 0, 1, 3, 2, 4, 5, 6, 7, 8, 100, 1}) {
      std::vector<Tensor> inputs = {random.floats({rows, 2}), random.floats({rows, 2})};
      Array sum = combined(inputs[0], inputs[1], std::plus());
      EXPECT_EQ(must(runner.run(inputs))[0],
                Tensor::of(sum.extents, Floats(sum.values.begin(), sum.values.end())));
    }
  }
}

TEST(Runner, NamesTheInputThatDoesNotFit) {
  Runner runner = must(Runner::create(sumOfPairs()));
  auto zeros = [](Shape shape, ElemKind kind = Float32) {
    return Tensor(Type(kind, std::move(shape)));
  };
  Tensor good = zeros({3, 2});
  for (const auto &[inputs, message] : std::vector<std::pair<std::vector<Tensor>, std::string>>{
           {{good}, "takes 2 inputs, not 1"},
           {{good, zeros({4, 2})}, "input 'b' must be float32[3, 2], not float32[4, 2]"},
           {{zeros({3, 5}), good}, "input 'a' must be float32[3, 2], not float32[3, 5]"},
           {{zeros({6}), good}, "input 'a' must be float32[n, 2], not float32[6]"},
           {{good, zeros({3, 2}, Int32)}, "input 'b' must be float32[3, 2], not int32[3, 2]"}})
    EXPECT_TRUE(failsWith(runner.run(inputs), message));
  EXPECT_TRUE(runner.run(std::vector{good, good}));
}

TEST(Runner, TakesBareCodesButNotOtherParameters) {
  Builder b;
  b.output("y", b.dequantize(b.input("x", Type(Quantization::perTensor(Int8, 0.5F, 11), {1}))));
  Runner runner = must(Runner::create(must(b.finish())));
  Tensor codes = Tensor::of<int8_t>({1}, {21});
  EXPECT_EQ(must(runner.run({&codes, 1}))[0], Tensor::of<float>({1}, {5}));
  codes = codes.withType(Type(Quantization::perTensor(Int8, 0.5F, 0), {1}));
  EXPECT_TRUE(failsWith(runner.run({&codes, 1}), "must be int8<0.5, 11>[1]"));
}

TEST(Runner, NamesTheNodeThatASizeDoesNotFit) {
  Builder b;
  ValueId x = b.input("x", {1, 1, Dim::symbol("n")});
  b.output("y", b.named("pool").maxPool(x, {3}));
  Graph graph = must(b.finish());
  for (const std::string &backend : backendNames()) {
    Runner runner = must(Runner::create(graph, {backend}));
    EXPECT_TRUE(
        failsWith(runner.run(std::vector{Tensor(Type(Float32, {1, 1, 2}))}), "MaxPool 'pool'"));
    EXPECT_TRUE(runner.run(std::vector{Tensor(Type(Float32, {1, 1, 3}))}));
  }
}

TEST(Runner, CompilesNothingMoreWhenTheDataIsAtFault) {
  struct Counting : Backend {
    Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                                const CompileOptions &options) const override {
      ++count;
      return must(findBackend("cpu"))->compile(graph, options);
    }
    mutable int count = 0;
  };
  auto compilesOnce = [] {
    auto backend = std::make_shared<Counting>();
    Builder b;
    ValueId ids = b.input("ids", Type(Int64, {Dim::symbol("n", {1, 8})}));
    b.output("y", b.op("Gather", {b.constant(Tensor::of<float>({2}, {1, 2})), ids}, {{"axis", 0}}));
    return registerBackend("counting", backend) &&
           !must(Runner::create(must(b.finish()), {"counting"}))
                .run(std::vector{Tensor::of<int64_t>({2}, {0, 5})}) &&
           backend->count == 1;
  };
  EXPECT_EXIT(std::_Exit(compilesOnce() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(Runner, NamesTheResultsAndTheWorkOfEachKernel) {
  Random random(1);
  Builder b;
  ValueId x = b.input("x", {Dim::symbol("n", {1, 64}), 24});
  ValueId product = b.named("product").matMul(x, b.constant(random.floats({24, 40})));
  ValueId rectified = b.named("rectified").relu(product);
  b.output("y", b.named("y").softmax(rectified, 1));
  Graph graph = must(b.finish());
  std::vector inputs = {random.floats({5, 24})};
  std::vector<KernelTime> kernels = must(must(Runner::create(graph)).runTimed(inputs));
  auto isProduct = [](const KernelTime &kernel) { return kernel.multiplyAdds > 0; };
  ASSERT_EQ(std::ranges::count_if(kernels, isProduct), 1);
  const KernelTime &found = *std::ranges::find_if(kernels, isProduct);
  EXPECT_EQ(found.multiplyAdds, 5 * 24 * 40);
  EXPECT_EQ(found.results, (std::vector<std::string>{"product", "rectified"}));
  EXPECT_EQ(kernels.back().results, std::vector<std::string>{"y"});
  EXPECT_TRUE(failsWith(must(Runner::create(graph, {"interpreter"})).runTimed(inputs), "not time"));
}

TEST(KernelProfile, GivesTheMedianAndTheLeastTime) {
  KernelProfile profile;
  for (double seconds : {9, 2, 3})
    profile.add({{.seconds = seconds}});
  EXPECT_EQ(profile.summarize().at(0).typical.seconds, 3);
  EXPECT_EQ(profile.summarize().at(0).leastSeconds, 2);
}

TEST(Runner, RefusesWrongOptions) {
  Builder b;
  b.output("y", b.add(b.input("x", {2}), b.constant(Tensor::scalar(1.0F), "one")));
  Graph graph = must(b.finish());
  for (const auto &[options, message] : std::vector<std::pair<RunOptions, std::string>>{
           {{"tpu"}, "there is no backend 'tpu'; there are cpu, interpreter"},
           {{"cpu", {.threads = -1}}, "thread count"},
           {{"cpu", {.threads = 100'000}}, "thread count"},
           {{"cpu", {.cpu = "z80"}}, "processor named 'z80'"},
           {{"cpu", {.observed = {"z"}}}, "'z' is not a float32 input or result"},
           {{"interpreter", {.observed = {"one"}}}, "'one' is not a float32 input or result"}})
    EXPECT_TRUE(failsWith(Runner::create(graph, options), message));
  EXPECT_TRUE(failsWith(Runner::create(Graph()), "no outputs"));
}

TEST(Registry, FindsWhatWasRegistered) {
  std::shared_ptr<const Backend> backend = must(findBackend("interpreter"));
  EXPECT_TRUE(failsWith(registerBackend("cpu", backend), "'cpu' already"));
  EXPECT_TRUE(failsWith(registerBackend("none", nullptr), "is null"));
  // A backend stays registered, and every other test would run on it, so a child process adds it.
  auto registers = [&] {
    return registerBackend("mine", backend) && must(findBackend("mine")) == backend &&
           std::ranges::count(backendNames(), "mine") == 1;
  };
  EXPECT_EXIT(std::_Exit(registers() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(Observer, SeesEachWatchedValueOnce) {
  Random random(1);
  Tensor x = random.floats({2, 5, 6, 7});
  Tensor w = random.floats({5, 5, 3, 3});
  Window same = {{1, 1}, {1, 1, 1, 1}, {1, 1}};
  Builder b;
  ValueId input = b.input("x", x.type());
  ValueId weights = b.constant(w);
  // A backend would like to fuse the first away, and to keep the second with a border.
  ValueId first = b.named("first").conv(input, weights, {}, same);
  ValueId second = b.named("second").relu(first);
  b.named("unread").op("Neg", {second});
  b.output("y", b.named("last").conv(second, weights, {}, same));
  b.output("nothing", b.input("empty", {0}));
  Graph graph = must(b.finish());

  Array convolution = convolved(x, w, same);
  Array rectified = mapped(convolution, [](double v) { return std::max(v, 0.0); });
  std::vector<Array> expected = {convolved(rectified, w, same), x, convolution, rectified,
                                 mapped(rectified, std::negate())};
  for (RunOptions setup : everySetup()) {
    SCOPED_TRACE(describe(setup));
    setup.compile.observed = {"last", "x", "first", "second", "unread", "empty"};
    Runner runner = must(Runner::create(graph, setup));
    std::vector<int> calls(6);
    auto observer = [&](size_t position, const TensorView &view) {
      ++calls.at(position);
      Array seen(view.extents, [&](const Extents &i) {
        return view.data[std::inner_product(i.begin(), i.end(), view.strides.begin(), int64_t{0})];
      });
      const Array &wanted = expected.at(position);
      EXPECT_TRUE(isClose(Tensor::of(seen.extents, seen.values),
                          Tensor::of(wanted.extents, wanted.values), 1e-4))
          << setup.compile.observed[position];
    };
    std::vector<Tensor> inputs = {x, Tensor()};
    EXPECT_EQ(must(runner.run(inputs, observer)), must(runner.run(inputs)));
    EXPECT_EQ(calls, (std::vector{1, 1, 1, 1, 1, 0}));
  }
}

} // namespace
} // namespace qc::test
