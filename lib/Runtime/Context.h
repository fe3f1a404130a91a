// What one caller's runs of a model have to themselves.
#pragma once

#include "Processor.h"

#if __STDC_HOSTED__
#include "ThreadPool.h"
#else
namespace qc::runtime {

/// With no system there is only the calling thread.
struct ThreadPool {
  static void run(const QcStep &step, int64_t tileCount, const QcFrame &frame) {
    if (tileCount > 0)
      step.run(&frame, 0, tileCount);
  }
};

} // namespace qc::runtime
#endif

struct QcContext {
  qc::runtime::ThreadPool pool;
  const QcModel *model;
  char *arena;
  QcTensor *tensors;
  const char *failure;
  void (*afterStep)(void *watcher, int64_t step);
  void *watcher;
  void *session; ///< Of the model's launcher.

  int64_t *sizes() const { return reinterpret_cast<int64_t *>(arena); }
};

namespace qc::runtime {

bool hasInstructions(const QcModel &model);

} // namespace qc::runtime
