// One runner, or runners that share their code, called from several threads.
#include "Testing.h"

#include <atomic>
#include <latch>
#include <thread>

namespace qc::test {
namespace {

constexpr int threadCount = 3;

void onThreads(const std::function<void(int thread)> &work) {
  std::vector<std::jthread> threads;
  threads.reserve(threadCount);
  for (int thread = 0; thread < threadCount; ++thread)
    threads.emplace_back(work, thread);
}

/// A quantized product of [rows, 24], so that every backend owes the same bytes.
Graph productOfRows(const Dim &rows) {
  Quantization codes = Quantization::perTensor(ElemKind::Int8, 1.0F / 128, 0);
  Builder b;
  ValueId x = b.quantize(b.input("x", {rows, 24}), codes);
  ValueId weights = b.constant(Random(1).integers(Type(codes, {40, 24}), -127, 127));
  b.output("y", b.softmax(b.named("product").fullyConnected(x, weights), 1));
  return must(b.finish());
}

TEST(ConcurrentRuns, GiveTheInterpretersBytesWhileOthersCompile) {
  Graph graph = productOfRows(Dim::symbol("rows"));
  Random random(2);
  std::vector<std::vector<Tensor>> inputs, expected;
  for (int64_t rows : {2, 2, 5, 1, 70, 3, 33, 200, 2})
    expected.push_back(run(graph, inputs.emplace_back(1, random.floats({rows, 24}))));
  for (const std::string &backend : backendNames()) {
    Runner runner = must(Runner::create(graph, {backend, {.threads = 2}}));
    onThreads([&](int thread) {
      for (size_t turn = 0; turn < 3 * inputs.size(); ++turn) {
        size_t i = (turn + thread) % inputs.size();
        EXPECT_EQ(must(runner.run(inputs[i])), expected[i]) << backend;
      }
    });
  }
}

TEST(ConcurrentRuns, AreAllUnderWayAtOnce) {
  Graph graph = productOfRows(4);
  for (const std::string &backend : backendNames()) {
    Runner runner = must(Runner::create(graph, {backend, {.observed = {"product"}}}));
    std::latch halfway(threadCount);
    onThreads([&](int thread) {
      std::vector inputs = {Random(thread).floats({4, 24})};
      EXPECT_EQ(must(runner.run(inputs, [&](auto &&...) { halfway.arrive_and_wait(); })),
                run(graph, inputs))
          << backend;
    });
  }
}

TEST(ConcurrentRuns, KeepAStreamForEachShare) {
  Builder b;
  b.output("total", b.add(b.input("x", Shape()), b.input("before", Shape())));
  Graph graph = must(b.finish());
  auto add = [](Runner &runner, float x) {
    return must(runner.run({Tensor::scalar(x)}))[0].values<float>()[0];
  };
  for (const std::string &backend : backendNames()) {
    std::optional first = must(Runner::create(graph, {backend, {}, {{"total", "before"}}}));
    add(*first, 1000);
    Runner common = first->share();
    first.reset();
    onThreads([&](int thread) {
      Runner own = common.share();
      for (int step = 1; step <= 20; ++step) {
        EXPECT_EQ(add(own, thread), step * thread) << backend;
        add(common, 1);
      }
    });
    EXPECT_EQ(add(common, 0), 20 * threadCount) << backend;
  }
}

TEST(ConcurrentRuns, GoOnAfterAnObserverThrows) {
  Graph graph = productOfRows(4);
  std::vector inputs = {Random(3).floats({4, 24})};
  for (const std::string &backend : backendNames()) {
    Runner runner = must(Runner::create(graph, {backend, {.observed = {"product"}}}));
    EXPECT_THROW((void)runner.run(inputs, [](auto &&...) { throw std::logic_error("mine"); }),
                 std::logic_error);
    EXPECT_EQ(must(runner.run(inputs)), run(graph, inputs)) << backend;
  }
}

TEST(ConcurrentRuns, TakeTurnsOnABackendThatCannotShare) {
  static std::atomic<int> compiles, callers, overlaps;
  struct Lone : Executable {
    Status run(std::span<const void *const>, std::span<void *const>, DimBindings &,
               const Observer &) override {
      overlaps += callers++;
      std::this_thread::yield();
      --callers;
      return {};
    }
  };
  struct Chip : Backend {
    Result<std::unique_ptr<Executable>> compile(const Graph &,
                                                const CompileOptions &) const override {
      ++compiles;
      return std::unique_ptr<Executable>(std::make_unique<Lone>());
    }
  };
  // A backend stays registered, so a child process adds it.
  auto takesTurns = [] {
    must(registerBackend("chip", std::make_shared<Chip>()));
    Runner runner = must(Runner::create(productOfRows(Dim::symbol("rows")), {"chip"}));
    onThreads([&](int thread) {
      for (int turn = 0; turn < 20; ++turn)
        must(runner.run({Random(thread).floats({4, 24})}));
    });
    return compiles == 1 && overlaps == 0;
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::_Exit(takesTurns() ? 0 : 1), testing::ExitedWithCode(0), "");
}

} // namespace
} // namespace qc::test
