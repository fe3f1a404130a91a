// The launcher of a compiled model. Each library has its own copy of this file's state.
#include "Api.h"

#include <pthread.h>

namespace qc::vulkan {
namespace {

struct ModelContext {
  Session *session;
  Failure failure;
};

/// What the model's contexts share. It lasts as long as one of them does.
struct {
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  int64_t users = 0;
  Device *device = nullptr;
  LoadedPlan *plan = nullptr;
  Failure failure; ///< Of the last context that could not be made.
} shared;

const Image &imageOf(const QcModel &model) {
  return *static_cast<const Image *>(model.deviceImage);
}

/// Opens the shared device if it is not open, and gives the fastest plan that it can run.
const Plan *choosePlan(const Image &image) {
  Choice choice("");
  if (!shared.device)
    shared.device = openDevice(choice.device, shared.failure);
  if (!shared.device)
    return nullptr;
  const DeviceTraits &traits = traitsOf(*shared.device);
  const Plan *last = nullptr;
  for (const Plan &plan : image[image.plans]) {
    if (!choice.allows(image[plan.name].first))
      continue;
    if (traits.abilities.covers(plan.needs))
      return &plan;
    last = &plan;
  }
  if (last)
    explainMisfit(traits, image, *last, shared.failure);
  else
    shared.failure.set(QcNoDevice,
                       "QC_VULKAN_DEVICE names the shaders '%s', and there are none of that name",
                       choice.shaders);
  return nullptr;
}

void releaseIfUnused() {
  if (shared.users > 0)
    return;
  unloadPlan(shared.plan);
  closeDevice(shared.device);
  shared.plan = nullptr;
  shared.device = nullptr;
}

int checkModel(const QcModel *model) {
  pthread_mutex_lock(&shared.lock);
  int status = choosePlan(imageOf(*model)) ? QcOk : shared.failure.status;
  releaseIfUnused();
  pthread_mutex_unlock(&shared.lock);
  return status;
}

Session *openSharedSession(const QcModel &model) {
  if (!shared.plan)
    if (const Plan *plan = choosePlan(imageOf(model)))
      shared.plan =
          loadPlan(*shared.device, imageOf(model), *plan, model.constants, shared.failure);
  return shared.plan ? openSession(*shared.plan, shared.failure) : nullptr;
}

void *openModel(const QcModel *model, const char **failure) {
  pthread_mutex_lock(&shared.lock);
  auto *context = allocate<ModelContext>(1, shared.failure);
  if (context)
    context->session = openSharedSession(*model);
  if (context && context->session) {
    ++shared.users;
  } else {
    free(context);
    context = nullptr;
    *failure = shared.failure.text;
    releaseIfUnused();
  }
  pthread_mutex_unlock(&shared.lock);
  return context;
}

void closeModel(void *context) {
  closeSession(static_cast<ModelContext *>(context)->session);
  free(context);
  pthread_mutex_lock(&shared.lock);
  --shared.users;
  releaseIfUnused();
  pthread_mutex_unlock(&shared.lock);
}

int runModel(void *given, int64_t *sizes, const void *const *inputs, void *const *outputs,
             const char **failure) {
  auto &context = *static_cast<ModelContext *>(given);
  if (run(*context.session, sizes, inputs, outputs, {}, context.failure))
    return QcOk;
  *failure = context.failure.text;
  return context.failure.status;
}

} // namespace
} // namespace qc::vulkan

const QcLauncher qcVulkanLauncher = {qc::vulkan::checkModel, qc::vulkan::openModel,
                                     qc::vulkan::closeModel, qc::vulkan::runModel};
