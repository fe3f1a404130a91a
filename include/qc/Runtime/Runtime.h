// What generated CPU code needs around it. The JIT links this as machine code and a compiled model
// as bitcode, so it uses libc and nothing of the C++ library.
#pragma once

#include "qc/Support/Limits.h"

#include <stddef.h>
#include <stdint.h>

namespace qc::runtime {

constexpr int64_t cacheLine = 64;

/// With room to align it.
constexpr int64_t workspaceBytes(int64_t arenaBytes, int64_t scratchBytes) {
  return arenaBytes + scratchBytes + cacheLine;
}

} // namespace qc::runtime

extern "C" {

struct QcFrame {
  char *arena;
  const char *constants;
  const void *const *inputs;
  void *const *outputs;
  char *scratch; ///< The calling thread's own.
};

enum QcAction : int64_t { QcComputeTiles, QcJumpIf, QcFailIf };

struct QcStep {
  /// Computes tiles first..end-1. Tiles may run in any order, and at the same time.
  void (*run)(const QcFrame *frame, int64_t first, int64_t end);
  int64_t tileCount;        ///< Below 2^31 if it can be shared.
  int64_t leastSharedTiles; ///< With fewer, threads cost more than they save. 0 means never.
  /// Gives the condition of a jump or a failure, or a tile count that varies. May be null.
  int64_t (*evaluate)(const QcFrame *frame);
  QcAction action;
  int64_t jumpTarget;
  const char *failure;
};

/// A dimension that the caller sets.
struct QcRange {
  const char *name;
  int64_t lowest;
  int64_t highest;
};

/// The tensor struct of a compiled model's header.
struct QcTensor {
  const char *name;
  const char *type;
  int64_t rank;
  int64_t shape[qc::limits::maxRank];
  int64_t bytes;
  int64_t pairCount;
  const float *scales;
  const int32_t *offsets;
  int64_t quantizationAxis;
  int64_t blockSize;
};

/// Where features are listed: x86's registers, and then Linux's words for Arm. Those of another
/// architecture read as 0.
enum QcFeatureWord {
  QcLeaf1Ecx,
  QcLeaf7Ebx,
  QcLeaf7Ecx,
  QcLeaf7Sub1Eax,
  QcXcr0,
  QcHwcap,
  QcHwcap2,
  QcFeatureWords,
};

struct QcModel;

/// What runs a model on a device, in the place of its steps. A failure's text stays valid until the
/// next call.
struct QcLauncher {
  int (*check)(const QcModel *model);
  /// Gives a session, or null.
  void *(*open)(const QcModel *model, const char **failure);
  void (*close)(void *session);
  int (*run)(void *session, int64_t *sizes, const void *const *inputs, void *const *outputs,
             const char **failure);
};

struct QcModel {
  const QcStep *steps;
  int64_t stepCount;
  const char *constants;
  int64_t arenaBytes;
  int64_t inputCount;
  int64_t outputCount;
  int64_t requiredFeatures[QcFeatureWords];
  /// The arena starts with the named sizes. The caller sets the first `rangeCount`.
  int64_t sizeCount;
  int64_t rangeCount;
  const QcRange *ranges;
  int64_t hasState;
  /// The inputs and then the outputs, with -1 for what depends on a size. May be null.
  const QcTensor *tensors;
  /// Fills those places in a copy of the list, which it gets as the frame's `outputs`.
  int64_t (*completeTensors)(const QcFrame *frame);
  /// For each thread. It and `arenaBytes` are multiples of a cache line.
  int64_t scratchBytes;
  /// Null for the CPU.
  const QcLauncher *launcher;
  const void *deviceImage;
  /// The newest extension that the steps use, and the same model for an older processor or null.
  const char *instructions;
  const QcModel *fallback;
};

enum QcStatus {
  QcOk,
  QcNullArgument,
  QcUnsupportedProcessor,
  QcUnknownDim,
  QcDimOutOfRange,
  QcDimNotSet,
  QcBadInput,
  QcNeedsContext,
  QcNoDevice,
  QcOutOfMemory,
  QcDeviceLost,
  QcDeviceFailure,
};

struct QcContext;

/// The first of a model and its fallbacks that this processor can run, or else the last.
const QcModel *qcChoose(const QcModel *model);
const char *qcInstructions(const QcModel *model);
int qcCheckProcessor(const QcModel *model);
const char *qcStatusText(int status);

/// Null if the processor, the memory or the thread count will not do. 0 threads means all cores.
QcContext *qcCreate(const QcModel *model, int threads);
void qcDestroy(QcContext *context);
int qcRun(QcContext *context, const void *const *inputs, void *const *outputs);

/// Why the context's last run failed, or with no context the last qcCreate(). Empty if it did not.
const char *qcFailure(const QcContext *context);
int qcSetDim(QcContext *context, const char *name, int64_t size);
void qcReset(QcContext *context);
const QcTensor *qcInput(const QcModel *model, QcContext *context, int index);
const QcTensor *qcOutput(const QcModel *model, QcContext *context, int index);

/// Has `afterStep` called after each step that computes, so that it can look at the arena.
void qcWatch(QcContext *context, void (*afterStep)(void *watcher, int64_t step), void *watcher);
char *qcArena(const QcContext *context);

/// Runs on the calling thread in the caller's memory, which needs no alignment.
size_t qcWorkspaceSize(const QcModel *model);
int qcRunIn(const QcModel *model, void *workspace, const void *const *inputs, void *const *outputs);

/// Memory for free(), aligned to a cache line and on huge pages if it is large.
void *qcAllocate(int64_t bytes);

} // extern "C"
