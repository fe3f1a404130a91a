#include "Parallel.h"

#include "qc/Support/StandardFloats.h"

#include <llvm/Support/Threading.h>

#include <atomic>
#include <future>
#include <vector>

namespace qc {

void forEachInParallel(int64_t count, int threads, const std::function<void(int64_t)> &work) {
  std::atomic<int64_t> next = 0;
  auto drain = [&] {
    StandardFloats floats;
    for (int64_t index = next++; index < count; index = next++)
      work(index);
  };
  int64_t wanted =
      threads > 0 || count < 2 ? threads : llvm::hardware_concurrency().compute_thread_count();
  // With both policies, work that gets no thread is done by whoever waits for it.
  std::vector<std::future<void>> others;
  for (int64_t i = 1; i < std::min(wanted, count); ++i)
    others.push_back(std::async(std::launch::async | std::launch::deferred, drain));
  drain();
  for (std::future<void> &other : others)
    other.get();
}

} // namespace qc
