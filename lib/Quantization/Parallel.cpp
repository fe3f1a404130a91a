#include "Parallel.h"

#include "qc/Support/StandardFloats.h"

#include <llvm/Support/Threading.h>

#include <atomic>
#include <future>
#include <vector>

namespace qc {

int threadCountOf(int threads) {
  return threads > 0 ? threads
                     : static_cast<int>(llvm::hardware_concurrency().compute_thread_count());
}

void runOnThreads(int64_t count, const std::function<void(int64_t)> &work) {
  auto run = [&](int64_t thread) {
    StandardFloats floats;
    work(thread);
  };
  std::vector<std::future<void>> others;
  others.reserve(count);
  for (int64_t thread = 1; thread < count; ++thread)
    others.push_back(std::async(std::launch::async | std::launch::deferred, run, thread));
  run(0);
  for (std::future<void> &other : others)
    other.get();
}

void forEachInParallel(int64_t count, int threads, const std::function<void(int64_t)> &work) {
  std::atomic<int64_t> next = 0;
  runOnThreads(count < 2 ? 1 : std::min<int64_t>(threadCountOf(threads), count), [&](int64_t) {
    for (int64_t index = next++; index < count; index = next++)
      work(index);
  });
}

} // namespace qc
