#include "Pipelines.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

namespace qc::vulkan {
namespace {

/// From the SPIR-V specification.
constexpr int64_t headerWords = 5;
constexpr uint32_t opExecutionMode = 16;
constexpr uint32_t opCapability = 17;

struct FloatControl {
  uint32_t capability;
  uint32_t mode;
  bool isThereFor32;
  bool isThereFor64;
};

/// Shaders ask for IEEE's rounding and special values. A device that cannot be asked must not be.
bool isRefused(const Device &device, const uint32_t *instruction) {
  const VkPhysicalDeviceVulkan12Properties &has = device.survey.floatControls;
  bool rounds = has.shaderRoundingModeRTEFloat32 &&
                has.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  bool roundsDoubles = rounds && has.shaderRoundingModeRTEFloat64 &&
                       has.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
  bool keepsSpecials = has.shaderSignedZeroInfNanPreserveFloat32;
  const FloatControl controls[] = {
      {4467, 4462, rounds, roundsDoubles},
      {4466, 4461, keepsSpecials, keepsSpecials && has.shaderSignedZeroInfNanPreserveFloat64}};
  uint32_t op = instruction[0] & 0xffff;
  for (const FloatControl &control : controls) {
    if (op == opCapability && instruction[1] == control.capability)
      return !control.isThereFor32;
    if (op == opExecutionMode && instruction[2] == control.mode)
      return !(instruction[3] == 32 ? control.isThereFor32 : control.isThereFor64);
  }
  return false;
}

/// Returns how many words it has written.
int64_t copyWithoutRefused(const Device &device, Items<uint32_t> code, uint32_t *kept) {
  int64_t count = 0;
  for (int64_t at = 0, length = 0; at < code.count; at += length) {
    length = at == 0 ? headerWords : code[at] >> 16;
    if (at > 0 && isRefused(device, &code[at]))
      continue;
    memcpy(kept + count, &code[at], length * sizeof(uint32_t));
    count += length;
  }
  return count;
}

const char *cachePath() {
  const char *path = getenv("QC_VULKAN_CACHE");
  return path && *path != '\0' ? path : nullptr;
}

/// Drivers check that a cache is their own, but not that it is whole.
struct CacheHeader {
  char magic[8] = {'q', 'c', 'p', 'i', 'p', 'e', 's', '1'};
  uint64_t checksum = 0xcbf29ce484222325;

  CacheHeader() = default;
  CacheHeader(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; ++i)
      checksum = (checksum ^ static_cast<uint8_t>(bytes[i])) * 0x100000001b3;
  }
};

/// Gives memory for free(), or null. `isForeign` says that the path holds something else, or what
/// cannot be read.
char *readCache(const char *path, size_t &size, bool &isForeign) {
  struct stat about{};
  isForeign = stat(path, &about) == 0 && (about.st_size > 0 || !S_ISREG(about.st_mode));
  FILE *file = isForeign && S_ISREG(about.st_mode) ? fopen(path, "rbe") : nullptr;
  if (!file)
    return nullptr;
  CacheHeader header;
  isForeign = fread(&header, sizeof(header), 1, file) != 1 ||
              memcmp(header.magic, CacheHeader().magic, sizeof(header.magic)) != 0;
  char *bytes = isForeign ? nullptr : static_cast<char *>(malloc(about.st_size));
  size = bytes ? fread(bytes, 1, about.st_size, file) : 0;
  fclose(file);
  if (CacheHeader(bytes, size).checksum != header.checksum)
    size = 0;
  return bytes;
}

} // namespace

bool openPipelineCache(Device &device, Failure &failure) {
  VkPipelineCacheCreateInfo info{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
  bool isForeign = false;
  char *stored = cachePath() ? readCache(cachePath(), info.initialDataSize, isForeign) : nullptr;
  if (isForeign)
    return failure.set(QcDeviceFailure,
                       "QC_VULKAN_CACHE names '%s', which is not a pipeline cache that can be read",
                       cachePath());
  info.pInitialData = stored;
  VkResult result =
      device.api.vkCreatePipelineCache(device.handle, &info, nullptr, &device.pipelineCache);
  free(stored);
  return device.api.succeeded(result, "opening the pipeline cache", failure);
}

void savePipelineCache(const Device &device) {
  auto fetch = [&](size_t &size, void *bytes) {
    return device.api.vkGetPipelineCacheData(device.handle, device.pipelineCache, &size, bytes) ==
           VK_SUCCESS;
  };
  size_t size = 0;
  char draft[PATH_MAX];
  if (!cachePath() || !fetch(size, nullptr) ||
      snprintf(draft, sizeof(draft), "%s.%d", cachePath(), getpid()) >= PATH_MAX)
    return;
  auto *bytes = static_cast<char *>(malloc(size));
  constexpr int asNewFile = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  if (int file = bytes && fetch(size, bytes) ? open(draft, asNewFile, 0666) : -1; file >= 0) {
    CacheHeader header(bytes, size);
    bool isWritten = write(file, &header, sizeof(header)) == sizeof(header) &&
                     write(file, bytes, size) == static_cast<ssize_t>(size);
    if (close(file) != 0 || !isWritten || rename(draft, cachePath()) != 0)
      unlink(draft);
  }
  free(bytes);
}

bool createPipeline(const Device &device, Items<uint32_t> code, VkPipeline &pipeline,
                    Failure &failure) {
  const Api &api = device.api;
  auto *words = allocate<uint32_t>(code.count, failure);
  if (!words)
    return false;
  VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                  copyWithoutRefused(device, code, words) * sizeof(uint32_t),
                                  words};
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             nullptr,
                                             0,
                                             VK_SHADER_STAGE_COMPUTE_BIT,
                                             {},
                                             "main"},
                                   .layout = device.pipelineLayout};
  bool isMade =
      api.succeeded(api.vkCreateShaderModule(device.handle, &source, nullptr, &info.stage.module),
                    "reading a shader", failure) &&
      api.succeeded(api.vkCreateComputePipelines(device.handle, device.pipelineCache, 1, &info,
                                                 nullptr, &pipeline),
                    "compiling a shader", failure);
  api.vkDestroyShaderModule(device.handle, info.stage.module, nullptr);
  free(words);
  return isMade;
}

} // namespace qc::vulkan
