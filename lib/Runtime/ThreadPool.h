// Shares the tiles of one step among threads.
//
// Each thread is dealt a contiguous range, so that from step to step it tends to read what it
// wrote. One that runs out takes from the far end of another's. The caller waits for tiles and
// never for threads, so a worker that is asleep or descheduled delays nothing.
#pragma once

#include "Processor.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace qc::runtime {

/// All zeros is a pool of the calling thread alone.
class ThreadPool {
public:
  /// Counts the calling thread. On failure, stop() still cleans up.
  bool start(int threads, int64_t scratchBytes) {
    scratchBytes_ = scratchBytes;
    if (threads == 1)
      return true;
    workers_ = static_cast<Worker *>(qcAllocate(threads * sizeof(Worker)));
    if (!workers_)
      return false;
    for (int i = 0; i < threads; ++i)
      workers_[i] = {0, this, {}};
    count_ = threads;
    // Workers inherit the mask, which keeps the host's signal handlers on the host's threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; started_ + 1 < threads; ++started_)
      if (Worker &next = workers_[started_ + 1];
          pthread_create(&next.thread, nullptr, serve, &next))
        break;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return started_ + 1 == threads;
  }

  void stop() {
    __atomic_store_n(&isStopping_, true, __ATOMIC_SEQ_CST);
    announce();
    for (int i = 1; i <= started_; ++i)
      pthread_join(workers_[i].thread, nullptr);
    free(workers_);
  }

  void run(const QcStep &step, int64_t tileCount, const QcFrame &frame) {
    if (tileCount <= 0)
      return;
    if (count_ < 2 || step.leastSharedTiles == 0 || tileCount < step.leastSharedTiles) {
      step.run(&frame, 0, tileCount);
      return;
    }
    step_ = &step;
    frame_ = &frame;
    __atomic_store_n(&unfinished_, tileCount, __ATOMIC_RELAXED);
    for (int i = 0; i < count_; ++i)
      __atomic_store_n(&workers_[i].tiles,
                       pack(tileCount * i / count_, tileCount * (i + 1) / count_),
                       __ATOMIC_RELEASE);
    announce();
    work(0);
    for (int spins = 0; __atomic_load_n(&unfinished_, __ATOMIC_ACQUIRE) != 0; ++spins) {
      if (spins < spinsBeforeSleep)
        relax();
      else
        sched_yield();
    }
  }

private:
  /// Some 100 microseconds: longer than the gap between two steps, shorter than anyone notices.
  static constexpr int spinsBeforeSleep = 4096;

  struct alignas(cacheLine) Worker {
    uint64_t tiles; // The first and the end of those not yet claimed, as one atomic word.
    ThreadPool *pool;
    pthread_t thread;
  };

  static uint64_t pack(uint64_t first, uint64_t end) { return first << 32 | end; }

  static void *serve(void *argument) {
    auto *self = static_cast<Worker *>(argument);
    ThreadPool &pool = *self->pool;
    StandardFloats floats;
    while (true) {
      uint32_t seen = __atomic_load_n(&pool.announcements_, __ATOMIC_SEQ_CST);
      if (__atomic_load_n(&pool.isStopping_, __ATOMIC_SEQ_CST))
        return nullptr;
      pool.work(static_cast<int>(self - pool.workers_));
      pool.awaitAnnouncementAfter(seen);
    }
  }

  void announce() {
    __atomic_fetch_add(&announcements_, 1, __ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&hasSleepers_, false, __ATOMIC_SEQ_CST))
      syscall(SYS_futex, &announcements_, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }

  void awaitAnnouncementAfter(uint32_t seen) {
    for (int spins = 0; spins < spinsBeforeSleep; ++spins, relax())
      if (__atomic_load_n(&announcements_, __ATOMIC_RELAXED) != seen)
        return;
    __atomic_store_n(&hasSleepers_, true, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &announcements_, FUTEX_WAIT_PRIVATE, seen, nullptr);
  }

  void work(int self) {
    int64_t finished = 0;
    for (int i = 0; i < count_; ++i)
      while (int64_t count = claimAndRun(workers_[(self + i) % count_], self))
        finished += count;
    if (finished != 0)
      __atomic_fetch_sub(&unfinished_, finished, __ATOMIC_RELEASE);
  }

  /// Claims shrink as a range does, so threads end together after few atomic operations.
  int64_t claimAndRun(Worker &owner, int self) {
    bool isOwn = &owner == &workers_[self];
    uint64_t tiles = __atomic_load_n(&owner.tiles, __ATOMIC_RELAXED);
    while (true) {
      int64_t first = static_cast<int64_t>(tiles >> 32);
      int64_t end = static_cast<uint32_t>(tiles);
      int64_t count = (end - first + 3) / 4;
      if (count == 0)
        return 0;
      uint64_t left = isOwn ? pack(first + count, end) : pack(first, end - count);
      if (!__atomic_compare_exchange_n(&owner.tiles, &tiles, left, true, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED))
        continue;
      // The step cannot change while tiles are claimed and unfinished, so it is safe to read now.
      int64_t start = isOwn ? first : end - count;
      QcFrame frame = *frame_;
      frame.scratch += self * scratchBytes_;
      step_->run(&frame, start, start + count);
      return count;
    }
  }

  Worker *workers_;
  int count_;
  int started_;
  int64_t scratchBytes_;
  const QcStep *step_;
  const QcFrame *frame_;
  uint32_t announcements_;
  bool hasSleepers_;
  bool isStopping_;
  alignas(cacheLine) int64_t unfinished_;
};

} // namespace qc::runtime
