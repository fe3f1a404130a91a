// Spreads independent pieces of work over threads.
#pragma once

#include <cstdint>
#include <functional>

namespace qc {

/// `threads`, or for 0 the number of cores.
int threadCountOf(int threads);

/// Calls `work` with each number below `count`, which is at least 1. It runs 0 on the calling
/// thread and the others beside it, or after it if no thread can be had. What they throw is
/// rethrown here.
void runOnThreads(int64_t count, const std::function<void(int64_t)> &work);

/// Calls `work` once for each index, on up to threadCountOf(threads) threads.
void forEachInParallel(int64_t count, int threads, const std::function<void(int64_t)> &work);

} // namespace qc
