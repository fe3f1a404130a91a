// What generated CPU code needs around it. The JIT links this as machine code and a compiled model
// as bitcode, so it uses libc and nothing of the C++ library.
#pragma once

#include <stdint.h>

extern "C" {

struct QcFrame {
  char *arena;
  const char *constants;
  const void *const *inputs;
  void *const *outputs;
};

struct QcStep {
  /// Computes tiles first..end-1. Tiles may run in any order, and at the same time.
  void (*run)(const QcFrame *frame, int64_t first, int64_t end);
  int64_t tileCount; ///< Below 2^31.
  int64_t isWorthSharing;
};

/// The registers in which an x86 processor lists its features.
enum QcFeatureWord { QcLeaf1Ecx, QcLeaf7Ebx, QcLeaf7Ecx, QcLeaf7Sub1Eax, QcXcr0, QcFeatureWords };

struct QcModel {
  const QcStep *steps;
  int64_t stepCount;
  const char *constants;
  int64_t arenaBytes;
  int64_t inputCount;
  int64_t outputCount;
  int64_t requiredFeatures[QcFeatureWords];
};

enum QcStatus { QcOk, QcNullArgument, QcUnsupportedProcessor, QcStatusCount };

struct QcContext;

int qcCheckProcessor(const QcModel *model);
const char *qcStatusText(int status);

/// Null if the processor, the memory or the thread count will not do. 0 threads means all cores.
QcContext *qcCreate(const QcModel *model, int threads);
void qcDestroy(QcContext *context);
int qcRun(QcContext *context, const void *const *inputs, void *const *outputs);

/// A part of a run, after which the caller may look at the arena.
int qcRunSteps(QcContext *context, const void *const *inputs, void *const *outputs, int64_t first,
               int64_t end);
const char *qcArena(const QcContext *context);

/// Runs on the calling thread in the caller's memory, which needs no alignment.
uint64_t qcWorkspaceSize(const QcModel *model);
int qcRunIn(const QcModel *model, void *workspace, const void *const *inputs, void *const *outputs);

/// Memory for free(), aligned to a cache line and on huge pages if it is large.
void *qcAllocate(int64_t bytes);

} // extern "C"
