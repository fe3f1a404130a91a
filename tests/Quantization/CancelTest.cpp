// Long work that its caller stops, by its Progress or by throwing.
#include "Network.h"

#include "qc/Backends/Library.h"
#include "qc/Data/MemorySamples.h"
#include "qc/Quantization/Comparison.h"

#include <atomic>
#include <thread>

namespace qc::test {
namespace {

template <typename T>
Status statusOf(const Result<T> &result) {
  return result ? Status() : result.error();
}

int64_t threadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// A thread that has been joined stays listed for a moment.
bool threadsFallTo(int64_t count) {
  for (int tries = 0; tries < 1000 && threadCount() > count; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return threadCount() <= count;
}

/// Throws at one read, on whichever thread makes it.
struct FragileSamples : MemorySamples {
  Result<std::optional<Sample>> next() override {
    if (++reads == fatalRead)
      throw std::logic_error("the caller's");
    return MemorySamples::next();
  }

  std::atomic<int> reads = 0;
  int fatalRead = 0;
};

class Cancel : public testing::TestWithParam<std::string> {
protected:
  Cancel() {
    net.end(net.layer(net.relu(net.layer(net.x))));
    quantized = net.quantized().graph;
    for (int i = 0; i < 12; ++i)
      samples.samples.push_back({.inputs = {net.random.floats(net.sample.extents())}});
  }

  Status work(const Progress &progress) {
    RunOptions run{"interpreter", {.threads = 3}};
    if (GetParam() == "Profile")
      return statusOf(profile(net.graph, samples, {run}, progress));
    if (GetParam() == "QuantizeOnSamples")
      return statusOf(quantize(net.graph, samples, {}, {run, nullptr, progress}));
    if (GetParam() == "QuantizeOnProfile")
      return statusOf(quantize(net.graph, net.recorded, {}, progress));
    if (GetParam() == "Compile")
      return statusOf(
          compileLibrary(quantized, {.cpus = {"x86-64", "haswell"}, .progress = progress}));
    return statusOf(compare(net.graph, quantized, samples, {.run = run}, progress));
  }

  Network net{1, {1, 4, 2, 2}};
  Graph quantized;
  FragileSamples samples;
};

TEST_P(Cancel, EndsTheWorkAtAnyCall) {
  std::thread::id caller = std::this_thread::get_id();
  // A sanitizer starts a thread of its own with the first other one.
  std::jthread([] {}).join();
  int64_t threads = threadCount();
  for (int last = 1;; ++last) {
    int calls = 0;
    std::string stage;
    Status done = work([&](std::string_view now, auto...) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      stage = now;
      return ++calls != last;
    });
    if (calls < last) {
      EXPECT_TRUE(done && calls > 1);
      return;
    }
    ASSERT_EQ(calls, last) << stage;
    ASSERT_TRUE(failsWith(done, "cancelled while " + stage));
    EXPECT_EQ(done.error().kind, ErrorKind::Cancelled);
    ASSERT_TRUE(threadsFallTo(threads)) << stage;
  }
}

TEST_P(Cancel, LetsTheCallbacksExceptionThrough) {
  std::set<std::string> stages;
  auto throwsOnceAStage = [&](std::string_view stage, int64_t done, int64_t) {
    if (done > 0 && stages.emplace(stage).second)
      throw std::logic_error("the caller's");
    return true;
  };
  for (size_t caught = 0;; ++caught) {
    try {
      EXPECT_TRUE(work(throwsOnceAStage));
      EXPECT_TRUE(caught > 0 && caught == stages.size());
      return;
    } catch (const std::logic_error &) {
      continue;
    }
  }
}

TEST_P(Cancel, LetsTheSourcesExceptionThrough) {
  must(work({}));
  for (int reads = samples.reads; samples.fatalRead + 5 <= reads;) {
    samples.reads = 0;
    samples.fatalRead += 5;
    EXPECT_THROW((void)work({}), std::logic_error) << samples.fatalRead;
  }
}

INSTANTIATE_TEST_SUITE_P(, Cancel,
                         testing::Values("Profile", "QuantizeOnSamples", "QuantizeOnProfile",
                                         "Compare", "Compile"),
                         [](const auto &info) { return info.param; });

TEST(Throwing, BackendsReachTheCallerFromQcsThreads) {
  struct Thrower : Backend {
    Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                                const CompileOptions &options) const override {
      if (std::this_thread::get_id() != home)
        throw std::logic_error("the caller's");
      return must(findBackend("interpreter"))->compile(graph, options);
    }
    std::thread::id home = std::this_thread::get_id();
  };
  // A backend stays registered, so a child process adds it.
  auto exitIfCaught = [] {
    must(registerBackend("thrower", std::make_shared<Thrower>()));
    Network net;
    net.end(net.layer(net.x));
    try {
      (void)profile(net.graph, *samplesFromMemory({12, {net.sample}}),
                    {{"thrower", {.threads = 3}}});
    } catch (const std::logic_error &) {
      std::_Exit(0);
    }
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exitIfCaught(), testing::ExitedWithCode(0), "");
}

} // namespace
} // namespace qc::test
