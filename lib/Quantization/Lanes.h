// Runs several samples at once, each in a lane with a runner and threads of its own. That keeps
// every core busy while an observer works, which one runner's threads would wait for.
#pragma once

#include "SampleLoop.h"

#include <condition_variable>
#include <mutex>

namespace qc {

class Lanes {
public:
  /// Reads the first sample, since its size bears on how many lanes are worth their memory.
  Lanes(SampleSource &source, const Graph &graph, const RunOptions &options);

  /// 0 if there are no samples.
  size_t size() const { return lanes_.size(); }

  using LaneObserver = std::function<void(size_t lane, size_t position, const TensorView &)>;
  /// Runs every sample once, and gives their number. An error is that of the earliest sample to
  /// fail. `progress` is called on the caller's thread.
  Result<int64_t> run(const LaneObserver &observer, std::string_view stage,
                      const Progress &progress);

  /// For an observer: calls `work(sampleIndex)` once no earlier sample can reach this call with the
  /// same `position`. `isOnce` says that a sample shows it at most once.
  void inSampleOrder(size_t lane, size_t position, bool isOnce,
                     const std::function<void(int64_t)> &work);

private:
  static constexpr int64_t idle = INT64_MAX;

  struct Lane {
    int threads;
    int64_t sampleIndex = idle;
    /// By position, the last sample that is done with it.
    std::vector<int64_t> passedBy;
  };

  void serve(size_t lane, const LaneObserver &observer, const std::function<void()> &afterSample);
  std::optional<Sample> take(size_t lane);
  void assign(size_t lane, int64_t sampleIndex);
  void fail(int64_t sampleIndex, Error error);

  const Graph &graph_;
  const RunOptions &options_;

  std::mutex reading_; // Guards these three.
  ReadAhead samples_;
  std::optional<Result<std::optional<Sample>>> first_;
  int64_t taken_ = 0;

  std::mutex mutex_; // Guards the rest.
  std::condition_variable changed_;
  std::vector<Lane> lanes_;
  std::optional<std::pair<int64_t, Error>> failure_;
};

} // namespace qc
