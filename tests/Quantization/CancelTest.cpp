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

} // namespace
} // namespace qc::test
