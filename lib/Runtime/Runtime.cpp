#include "qc/Runtime/Runtime.h"

#include "ThreadPool.h"

#include <string.h>
#include <sys/mman.h>

using namespace qc::runtime;

struct QcContext {
  ThreadPool pool;
  const QcModel *model;
  char *arena;
};

namespace {

int usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

bool hasWorkToShare(const QcModel &model) {
  for (int64_t step = 0; step < model.stepCount; ++step)
    if (model.steps[step].isWorthSharing)
      return true;
  return false;
}

bool hasNull(const void *const *pointers, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (!pointers || !pointers[i])
      return true;
  return false;
}

/// Asking the processor traps in a virtual machine, so the answer is kept.
uint32_t featureWord(int word) {
  static uint32_t words[QcFeatureWords];
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { readFeatures(words); });
  return words[word];
}

} // namespace

int qcCheckProcessor(const QcModel *model) {
  for (int word = 0; word < QcFeatureWords; ++word)
    if ((model->requiredFeatures[word] & ~int64_t{featureWord(word)}) != 0)
      return QcUnsupportedProcessor;
  return QcOk;
}

const char *qcStatusText(int status) {
  switch (status) {
  case QcOk:
    return "success";
  case QcNullArgument:
    return "a context, workspace, input or output is null";
  case QcUnsupportedProcessor:
    return "this processor lacks instructions that the model was compiled for";
  default:
    return "unknown status";
  }
}

void *qcAllocate(int64_t bytes) {
  constexpr int64_t hugePage = 2 << 20;
  int64_t alignment = bytes >= hugePage / 2 ? hugePage : cacheLine;
  int64_t rounded = (bytes / alignment + 1) * alignment;
  void *memory = aligned_alloc(alignment, rounded);
  if (memory && alignment == hugePage)
    madvise(memory, rounded, MADV_HUGEPAGE);
  return memory;
}

QcContext *qcCreate(const QcModel *model, int threads) {
  if (threads < 0 || qcCheckProcessor(model) != QcOk)
    return nullptr;
  auto *context = static_cast<QcContext *>(qcAllocate(sizeof(QcContext)));
  if (!context)
    return nullptr;
  memset(static_cast<void *>(context), 0, sizeof(QcContext));
  context->model = model;
  context->arena = static_cast<char *>(qcAllocate(model->arenaBytes));
  int wanted = threads == 0 ? usableCores() : threads;
  if (context->arena && context->pool.start(hasWorkToShare(*model) ? wanted : 1))
    return context;
  qcDestroy(context);
  return nullptr;
}

void qcDestroy(QcContext *context) {
  if (!context)
    return;
  context->pool.stop();
  free(context->arena);
  free(context);
}

int qcRunSteps(QcContext *context, const void *const *inputs, void *const *outputs, int64_t first,
               int64_t end) {
  const QcModel &model = *context->model;
  if (hasNull(inputs, model.inputCount) || hasNull(outputs, model.outputCount))
    return QcNullArgument;
  StandardFloats floats;
  QcFrame frame{context->arena, model.constants, inputs, outputs};
  for (int64_t step = first; step < end; ++step)
    context->pool.run(model.steps[step], frame);
  return QcOk;
}

int qcRun(QcContext *context, const void *const *inputs, void *const *outputs) {
  if (!context)
    return QcNullArgument;
  return qcRunSteps(context, inputs, outputs, 0, context->model->stepCount);
}

const char *qcArena(const QcContext *context) { return context->arena; }

uint64_t qcWorkspaceSize(const QcModel *model) { return model->arenaBytes + cacheLine; }

int qcRunIn(const QcModel *model, void *workspace, const void *const *inputs,
            void *const *outputs) {
  if (!workspace)
    return QcNullArgument;
  if (int status = qcCheckProcessor(model))
    return status;
  uintptr_t toAligned = -reinterpret_cast<uintptr_t>(workspace) % cacheLine;
  QcContext context{{}, model, static_cast<char *>(workspace) + toAligned};
  return qcRun(&context, inputs, outputs);
}
