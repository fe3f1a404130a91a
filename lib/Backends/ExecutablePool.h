// Lets several threads run one executable, by giving each a share of its own.
#pragma once

#include "qc/Backends/Backend.h"

#include <condition_variable>
#include <mutex>

namespace qc {

/// It grows to the most callers that it has had at once.
class ExecutablePool {
  struct GiveBack {
    ExecutablePool *pool;

    void operator()(Executable *executable) const {
      std::lock_guard lock(pool->mutex_);
      pool->idle_.push_back(executable);
      pool->hasIdle_.notify_one();
    }
  };

public:
  explicit ExecutablePool(std::unique_ptr<Executable> first)
      : first_(std::move(first)), idle_{first_.get()} {}

  /// Waits only if the backend cannot give another share.
  std::unique_ptr<Executable, GiveBack> borrow() {
    std::unique_lock lock(mutex_);
    if (idle_.empty())
      grow();
    hasIdle_.wait(lock, [&] { return !idle_.empty(); });
    Executable *executable = idle_.back();
    idle_.pop_back();
    return {executable, {this}};
  }

private:
  void grow() {
    // Giving back must not allocate.
    idle_.reserve(shares_.size() + 2);
    if (std::unique_ptr<Executable> share = first_->share())
      idle_.push_back(shares_.emplace_back(std::move(share)).get());
  }

  std::unique_ptr<Executable> first_;
  std::vector<std::unique_ptr<Executable>> shares_;
  std::mutex mutex_;
  std::condition_variable hasIdle_;
  std::vector<Executable *> idle_;
};

} // namespace qc
