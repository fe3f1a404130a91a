#include "qc/Runtime/Runtime.h"

#include "ThreadPool.h"

#include <string.h>
#include <sys/mman.h>

using namespace qc::runtime;

struct QcContext {
  ThreadPool pool;
  const QcModel *model;
  char *arena;
  QcTensor *tensors;
  const char *failure;
  void (*afterStep)(void *watcher, int64_t step);
  void *watcher;
  void *session; ///< Of the model's launcher.
};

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

bool hasNull(const void *const *pointers, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (!pointers || !pointers[i])
      return true;
  return false;
}

int64_t *sizesOf(const QcContext &context) { return reinterpret_cast<int64_t *>(context.arena); }

bool hasUnsetDim(const QcContext &context) {
  for (int64_t i = 0; i < context.model->rangeCount; ++i)
    if (sizesOf(context)[i] < 0)
      return true;
  return false;
}

int fail(QcContext &context, int status, const char *reason = nullptr) {
  context.failure = reason ? reason : qcStatusText(status);
  return status;
}

const QcTensor *describe(const QcModel &model, QcContext *context, int64_t position) {
  if (!context || hasUnsetDim(*context))
    return &model.tensors[position];
  QcFrame frame{context->arena, model.constants, nullptr,
                reinterpret_cast<void **>(context->tensors)};
  model.completeTensors(&frame);
  return &context->tensors[position];
}

/// Asking the processor traps in a virtual machine, so the answer is kept.
uint32_t featureWord(int word) {
  static uint32_t words[QcFeatureWords];
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { readFeatures(words); });
  return words[word];
}

bool hasInstructions(const QcModel &model) {
  for (int word = 0; word < QcFeatureWords; ++word)
    if ((model.requiredFeatures[word] & ~int64_t{featureWord(word)}) != 0)
      return false;
  return true;
}

} // namespace

int qcCheckProcessor(const QcModel *model) {
  if (!hasInstructions(*model))
    return QcUnsupportedProcessor;
  return model->launcher ? model->launcher->check(model) : QcOk;
}

const char *qcStatusText(int status) {
  switch (status) {
  case QcOk:
    return "success";
  case QcNullArgument:
    return "a context, workspace, input or output is null";
  case QcUnsupportedProcessor:
    return "this processor lacks instructions that the model was compiled for";
  case QcUnknownDim:
    return "the model has no ranged dimension of that name";
  case QcDimOutOfRange:
    return "the size is outside the range that the model was compiled for";
  case QcDimNotSet:
    return "a ranged dimension has not been set";
  case QcBadInput:
    return "the model cannot take these inputs";
  case QcNeedsContext:
    return "a model with ranged dimensions, state or a device needs a context";
  case QcNoDevice:
    return "there is no Vulkan device that can run the model";
  case QcOutOfMemory:
    return "there is not enough memory";
  case QcDeviceLost:
    return "the Vulkan device was lost";
  case QcDeviceFailure:
    return "the Vulkan device or its driver failed";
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
    sizesOf(*context)[i] = -1;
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

int qcRun(QcContext *context, const void *const *inputs, void *const *outputs) {
  if (!context)
    return QcNullArgument;
  const QcModel &model = *context->model;
  context->failure = nullptr;
  if (hasNull(inputs, model.inputCount) || hasNull(outputs, model.outputCount))
    return fail(*context, QcNullArgument);
  if (hasUnsetDim(*context))
    return fail(*context, QcDimNotSet);
  if (model.launcher)
    return model.launcher->run(context->session, sizesOf(*context), inputs, outputs,
                               &context->failure);
  StandardFloats floats;
  QcFrame frame{context->arena, model.constants, inputs, outputs,
                context->arena + model.arenaBytes};
  for (int64_t position = 0; position < model.stepCount; ++position) {
    const QcStep &step = model.steps[position];
    int64_t value = step.evaluate ? step.evaluate(&frame) : step.tileCount;
    if (step.action == QcComputeTiles) {
      context->pool.run(step, value, frame);
      if (context->afterStep)
        context->afterStep(context->watcher, position);
    } else if (value != 0 && step.action == QcFailIf) {
      return fail(*context, QcBadInput, step.failure);
    } else if (value != 0) {
      position = step.jumpTarget - 1;
    }
  }
  return QcOk;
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
    sizesOf(*context)[i] = size;
    return QcOk;
  }
  return QcUnknownDim;
}

// One of the program's own sizes says whether it has started, and it clears its state if not.
void qcReset(QcContext *context) {
  if (!context)
    return;
  for (int64_t i = context->model->rangeCount; i < context->model->sizeCount; ++i)
    sizesOf(*context)[i] = 0;
}

const QcTensor *qcInput(const QcModel *model, QcContext *context, int index) {
  return index >= 0 && index < model->inputCount ? describe(*model, context, index) : nullptr;
}

const QcTensor *qcOutput(const QcModel *model, QcContext *context, int index) {
  return index >= 0 && index < model->outputCount
             ? describe(*model, context, model->inputCount + index)
             : nullptr;
}

void qcWatch(QcContext *context, void (*afterStep)(void *watcher, int64_t step), void *watcher) {
  context->afterStep = afterStep;
  context->watcher = watcher;
}

char *qcArena(const QcContext *context) { return context->arena; }

uint64_t qcWorkspaceSize(const QcModel *model) {
  return model->arenaBytes + model->scratchBytes + cacheLine;
}

int qcRunIn(const QcModel *model, void *workspace, const void *const *inputs,
            void *const *outputs) {
  if (!workspace)
    return QcNullArgument;
  if (model->rangeCount > 0 || model->hasState || model->launcher)
    return QcNeedsContext;
  if (int status = qcCheckProcessor(model))
    return status;
  uintptr_t toAligned = -reinterpret_cast<uintptr_t>(workspace) % cacheLine;
  QcContext context{{}, model, static_cast<char *>(workspace) + toAligned};
  return qcRun(&context, inputs, outputs);
}
