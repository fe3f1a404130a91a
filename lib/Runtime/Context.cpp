// Making and changing a context, which takes a system with memory and threads.
#include "Context.h"

#include <string.h>
#include <sys/mman.h>

using namespace qc::runtime;

namespace {

const char *createFailure = nullptr;

QcContext *refuse(QcContext *context, const char *reason) {
  qcDestroy(context);
  __atomic_store_n(&createFailure, reason, __ATOMIC_RELAXED);
  return nullptr;
}

int usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

bool hasWorkToShare(const QcModel &model) {
  for (int64_t step = 0; step < model.stepCount; ++step)
    if (model.steps[step].leastSharedTiles != 0)
      return true;
  return false;
}

} // namespace

void *qcAllocate(int64_t bytes) {
  constexpr int64_t hugePage = 2 << 20;
  int64_t alignment = bytes >= hugePage / 2 ? hugePage : cacheLine;
  int64_t rounded = (bytes / alignment + 1) * alignment;
  // What is left after the last whole huge page takes small ones.
  if (bytes > hugePage)
    rounded = bytes;
  void *memory = nullptr;
  // Android has aligned_alloc only since version 9.
  if (rounded > PTRDIFF_MAX || posix_memalign(&memory, alignment, rounded) != 0)
    return nullptr;
  if (alignment == hugePage)
    madvise(memory, rounded, MADV_HUGEPAGE);
  return memory;
}

QcContext *qcCreate(const QcModel *model, int threads) {
  if (threads < 0 || threads > qc::limits::maxThreads)
    return refuse(nullptr, "the thread count is out of range");
  if (!hasInstructions(*model))
    return refuse(nullptr, qcStatusText(QcUnsupportedProcessor));
  auto *context = static_cast<QcContext *>(qcAllocate(sizeof(QcContext)));
  if (!context)
    return refuse(nullptr, qcStatusText(QcOutOfMemory));
  memset(static_cast<void *>(context), 0, sizeof(QcContext));
  context->model = model;
  int wanted = !hasWorkToShare(*model) ? 1 : threads == 0 ? usableCores() : threads;
  context->arena =
      static_cast<char *>(qcAllocate(model->arenaBytes + wanted * model->scratchBytes));
  int64_t tensorBytes =
      model->tensors ? (model->inputCount + model->outputCount) * sizeof(QcTensor) : 0;
  context->tensors = static_cast<QcTensor *>(qcAllocate(tensorBytes));
  if (!context->arena || !context->tensors || !context->pool.start(wanted, model->scratchBytes))
    return refuse(context, "memory or threads could not be had");
  if (model->launcher) {
    const char *reason = nullptr;
    context->session = model->launcher->open(model, &reason);
    if (!context->session)
      return refuse(context, reason);
  }
  if (model->tensors)
    memcpy(context->tensors, model->tensors, tensorBytes);
  for (int64_t i = 0; i < model->rangeCount; ++i)
    context->sizes()[i] = -1;
  qcReset(context);
  return context;
}

void qcDestroy(QcContext *context) {
  if (!context)
    return;
  context->pool.stop();
  if (context->session)
    context->model->launcher->close(context->session);
  free(context->arena);
  free(context->tensors);
  free(context);
}

const char *qcFailure(const QcContext *context) {
  const char *reason =
      context ? context->failure : __atomic_load_n(&createFailure, __ATOMIC_RELAXED);
  return reason ? reason : "";
}

int qcSetDim(QcContext *context, const char *name, int64_t size) {
  if (!context || !name)
    return QcNullArgument;
  for (int64_t i = 0; i < context->model->rangeCount; ++i) {
    const QcRange &range = context->model->ranges[i];
    if (strcmp(range.name, name) != 0)
      continue;
    if (size < range.lowest || size > range.highest)
      return QcDimOutOfRange;
    context->sizes()[i] = size;
    return QcOk;
  }
  return QcUnknownDim;
}

// One of the program's own sizes says whether it has started, and it clears its state if not.
void qcReset(QcContext *context) {
  if (!context)
    return;
  for (int64_t i = context->model->rangeCount; i < context->model->sizeCount; ++i)
    context->sizes()[i] = 0;
}

void qcWatch(QcContext *context, void (*afterStep)(void *watcher, int64_t step), void *watcher) {
  context->afterStep = afterStep;
  context->watcher = watcher;
}

char *qcArena(const QcContext *context) { return context->arena; }
