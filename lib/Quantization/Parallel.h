// Spreads independent pieces of work over threads.
#pragma once

#include <cstdint>
#include <functional>

namespace qc {

/// Calls `work` once for each index, on up to `threads` threads, or on all cores for 0. Exhausted
/// memory is rethrown on the calling thread.
void forEachInParallel(int64_t count, int threads, const std::function<void(int64_t)> &work);

} // namespace qc
