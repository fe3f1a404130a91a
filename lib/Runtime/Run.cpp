// Choosing a model's variant and running its steps. It needs no library, so it also goes into
// models for a microcontroller.
#include "Context.h"

using namespace qc::runtime;

namespace {

bool hasNull(const void *const *pointers, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (!pointers || !pointers[i])
      return true;
  return false;
}

bool hasUnsetDim(const QcContext &context) {
  for (int64_t i = 0; i < context.model->rangeCount; ++i)
    if (context.sizes()[i] < 0)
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

} // namespace

bool qc::runtime::hasInstructions(const QcModel &model) {
  for (int word = 0; word < QcFeatureWords; ++word)
    if ((model.requiredFeatures[word] & ~int64_t{featureWord(word)}) != 0)
      return false;
  return true;
}

const QcModel *qcChoose(const QcModel *model) {
  while (model->fallback && !hasInstructions(*model))
    model = model->fallback;
  return model;
}

const char *qcInstructions(const QcModel *model) { return model->instructions; }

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
    return model.launcher->run(context->session, context->sizes(), inputs, outputs,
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

const QcTensor *qcInput(const QcModel *model, QcContext *context, int index) {
  return index >= 0 && index < model->inputCount ? describe(*model, context, index) : nullptr;
}

const QcTensor *qcOutput(const QcModel *model, QcContext *context, int index) {
  return index >= 0 && index < model->outputCount
             ? describe(*model, context, model->inputCount + index)
             : nullptr;
}

size_t qcWorkspaceSize(const QcModel *model) {
  return workspaceBytes(model->arenaBytes, model->scratchBytes);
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
