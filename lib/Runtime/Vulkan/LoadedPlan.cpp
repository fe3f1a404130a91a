#include "LoadedPlan.h"

#include "../Processor.h"
#include "Pipelines.h"

#include <string.h>

namespace qc::vulkan {
namespace {

bool uploadConstants(LoadedPlan &loaded, const char *constants, Failure &failure) {
  constexpr int64_t largestPiece = 16 << 20;
  Device &device = *loaded.device;
  int64_t total = loaded.image->constantBytes;
  int64_t piece = total < largestPiece ? total : largestPiece;
  if (!loaded.constants.open(device, total, Memory::OnDevice, "the weights", failure))
    return false;
  if (total == 0)
    return true;
  Memory staging{};
  Commands commands{};
  auto upload = [&](int64_t first) {
    int64_t bytes = total - first < piece ? total - first : piece;
    memcpy(staging.mapped, constants + first, bytes);
    if (!commands.begin(0, failure))
      return false;
    commands.copy(staging, 0, loaded.constants, first, bytes);
    commands.barrier(copyStage, shaderStage);
    return commands.end(failure) && commands.submitAndWait(0, "taking the weights", failure);
  };
  bool isUploaded = staging.open(device, piece, Memory::SharedWithHost, "transfers", failure) &&
                    commands.open(device, failure);
  for (int64_t first = 0; isUploaded && first < total; first += piece)
    isUploaded = upload(first);
  commands.close();
  staging.close(device);
  return isUploaded;
}

bool createPipelines(LoadedPlan &loaded, Failure &failure) {
  const Image &image = *loaded.image;
  Items<List<uint32_t>> shaders = image[loaded.plan->shaders];
  loaded.pipelines = allocate<VkPipeline>(shaders.count, failure);
  if (!loaded.pipelines)
    return false;
  for (int64_t i = 0; i < shaders.count; ++i)
    if (!createPipeline(*loaded.device, image[shaders[i]], loaded.pipelines[i], failure))
      return false;
  savePipelineCache(*loaded.device);
  return true;
}

} // namespace

void explainMisfit(const DeviceTraits &device, const Image &image, const Plan &plan,
                   Failure &failure) {
  uint32_t lacking = plan.needs.features & ~device.abilities.features;
  if (lacking == 0 || (lacking & ~(HasInt64 | HasFloat64)) != 0)
    failure.set(QcNoDevice, "the Vulkan device '%s' cannot run the shaders called '%s'",
                device.name, image[plan.name].first);
  else
    failure.set(QcNoDevice, "the Vulkan device '%s' lacks %s, in which %s is computed", device.name,
                lacking & HasInt64 ? "int64" : "float64",
                image[lacking & HasInt64 ? plan.firstInInt64 : plan.firstInFloat64].first);
}

LoadedPlan *loadPlan(Device &device, const Image &image, const Plan &plan, const char *constants,
                     Failure &failure) {
  // The driver folds constants as it compiles.
  runtime::StandardFloats floats;
  auto *loaded = isUsable(failure) ? allocate<LoadedPlan>(1, failure) : nullptr;
  if (!loaded)
    return nullptr;
  *loaded = {&device, &image, &plan};
  if (uploadConstants(*loaded, constants, failure) && createPipelines(*loaded, failure))
    return loaded;
  unloadPlan(loaded);
  return nullptr;
}

void unloadPlan(LoadedPlan *plan) {
  if (!plan || isForked())
    return;
  const Device &device = *plan->device;
  for (int64_t i = 0; plan->pipelines && i < plan->plan->shaders.count; ++i)
    device.api.vkDestroyPipeline(device.handle, plan->pipelines[i], nullptr);
  plan->constants.close(device);
  free(static_cast<void *>(plan->pipelines));
  free(plan);
}

} // namespace qc::vulkan
