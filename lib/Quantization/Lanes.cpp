#include "Lanes.h"

#include "Parallel.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Transforms/Transforms.h"

#include <llvm/ADT/ScopeExit.h>

#include <atomic>

namespace qc {
namespace {

/// What the lanes after the first may hold together. A model with more weights than this does so
/// much for each value that it computes that an observer's time hardly counts.
constexpr int64_t spareBytes = 128 << 20;
constexpr int64_t mostLanes = 8;
/// With fewer, a lane that ends early leaves its cores idle for much of the time.
constexpr int64_t leastSamplesEach = 4;

/// A runner's own copy of the weights, and an arena of a few of the largest tensors.
int64_t bytesOfLane(const Graph &root, const DimBindings &sizes) {
  int64_t weights = 0, largest = 0;
  forEachGraph(root, [&](const Graph &graph) {
    for (const Value &value : graph.values()) {
      Shape shape = bindShape(value.type.shape(), sizes);
      int64_t bytes =
          isStatic(shape) ? saturatingMul(product(extentsOf(shape)), sizeOf(value.type.kind())) : 0;
      if (value.constant)
        weights += bytes;
      else
        largest = std::max(largest, bytes);
    }
  });
  return std::max<int64_t>(saturatingAdd(weights, saturatingMul(largest, 4)), 1);
}

int64_t affordableLanes(const Graph &graph, const Sample &sample) {
  Result<DimBindings> sizes = matchInputs(graph, sample.inputs);
  return sizes ? 1 + spareBytes / bytesOfLane(graph, *sizes) : 1;
}

} // namespace

Lanes::Lanes(SampleSource &source, const Graph &graph, const RunOptions &options)
    : graph_(graph), options_(options), samples_(source), first_(samples_.next()) {
  const Result<std::optional<Sample>> &first = *first_;
  if (first && !*first)
    return;
  int threads = options.compile.threads;
  int cores = threadCountOf(threads);
  int64_t count = 1;
  // The steps of a stream depend on each other.
  if (first && options.states.empty())
    count = std::min({int64_t{cores}, mostLanes, samples_.expectedCount() / leastSamplesEach,
                      affordableLanes(graph, **first)});
  count = std::max<int64_t>(count, 1);
  for (int64_t lane = 0; lane < count; ++lane)
    lanes_.push_back({count == 1 ? threads : static_cast<int>((cores + lane) / count), idle,
                      std::vector<int64_t>(options.compile.observed.size(), -1)});
}

void Lanes::assign(size_t lane, int64_t sampleIndex) {
  std::lock_guard lock(mutex_);
  lanes_[lane].sampleIndex = sampleIndex;
  changed_.notify_all();
}

void Lanes::fail(int64_t sampleIndex, Error error) {
  std::lock_guard lock(mutex_);
  if (!failure_ || sampleIndex < failure_->first)
    failure_ = {sampleIndex, std::move(error)};
}

std::optional<Sample> Lanes::take(size_t lane) {
  assign(lane, idle);
  std::lock_guard reading(reading_);
  if (std::lock_guard lock(mutex_); failure_)
    return std::nullopt;
  Result<std::optional<Sample>> sample = first_ ? *std::exchange(first_, {}) : samples_.next();
  if (!sample)
    fail(taken_, sample.error());
  if (!sample || !*sample)
    return std::nullopt;
  assign(lane, taken_++);
  return std::move(*sample);
}

void Lanes::serve(size_t lane, const LaneObserver &observer,
                  const std::function<void()> &afterSample) {
  // The caller's functions may throw, and the other lanes must not wait for this one then.
  auto abandon = llvm::make_scope_exit([&] {
    fail(idle, {ErrorKind::Internal});
    assign(lane, idle);
  });
  RunOptions options = options_;
  options.compile.threads = lanes_[lane].threads;
  Result<Runner> runner = Runner::create(graph_, options);
  if (!runner)
    fail(-1, runner.error());
  Observer show = [&](size_t position, const TensorView &view) { observer(lane, position, view); };
  while (std::optional<Sample> sample = take(lane)) {
    if (sample->startsStream)
      runner->reset();
    if (auto outputs = runner->run(sample->inputs, show); !outputs)
      fail(lanes_[lane].sampleIndex, onSample(*sample, std::move(outputs)).error());
    else
      afterSample();
  }
  abandon.release();
}

Result<int64_t> Lanes::run(const LaneObserver &observer, std::string_view stage,
                           const Progress &progress) {
  if (lanes_.empty())
    return 0;
  std::atomic<int64_t> done = 0;
  int64_t expected = samples_.expectedCount(), reported = 0;
  QC_TRY(reportProgress(progress, stage, 0, expected));
  auto report = [&] {
    return reported < done ? reportProgress(progress, stage, reported = done, expected) : Status();
  };
  runOnThreads(std::ssize(lanes_), [&](int64_t lane) {
    serve(lane, observer, [&] {
      ++done;
      if (Status goesOn = lane == 0 ? report() : Status(); !goesOn)
        fail(-1, goesOn.error());
    });
  });
  if (failure_)
    return failure_->second;
  QC_TRY(report());
  return taken_;
}

void Lanes::inSampleOrder(size_t lane, size_t position, bool isOnce,
                          const std::function<void(int64_t)> &work) {
  std::unique_lock lock(mutex_);
  int64_t sampleIndex = lanes_[lane].sampleIndex;
  changed_.wait(lock, [&] {
    return std::ranges::all_of(lanes_, [&](const Lane &other) {
      return other.sampleIndex >= sampleIndex ||
             (isOnce && other.passedBy[position] == other.sampleIndex);
    });
  });
  lock.unlock();
  work(sampleIndex);
  lock.lock();
  lanes_[lane].passedBy[position] = sampleIndex;
  changed_.notify_all();
}

} // namespace qc
