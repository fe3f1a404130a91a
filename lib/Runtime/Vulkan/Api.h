// Vulkan's functions, found through the loader at run time, and the errors that they give.
#pragma once

#include "qc/Runtime/VulkanLauncher.h"

#include <stdlib.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// clang-format off
#define QC_VULKAN_FUNCTIONS(each)                                                                  \
  each(vkDestroyInstance) each(vkEnumeratePhysicalDevices) each(vkGetPhysicalDeviceProperties)     \
  each(vkGetPhysicalDeviceProperties2) each(vkGetPhysicalDeviceFeatures2)                          \
  each(vkGetPhysicalDeviceMemoryProperties) each(vkGetPhysicalDeviceQueueFamilyProperties)         \
  each(vkEnumerateDeviceExtensionProperties) each(vkGetPhysicalDeviceCooperativeMatrixPropertiesNV)\
  each(vkCreateDebugUtilsMessengerEXT) each(vkDestroyDebugUtilsMessengerEXT)                       \
  each(vkCreateDevice) each(vkDestroyDevice) each(vkGetDeviceQueue) each(vkQueueSubmit)            \
  each(vkCreateBuffer) each(vkDestroyBuffer) each(vkGetBufferMemoryRequirements)                   \
  each(vkAllocateMemory) each(vkFreeMemory) each(vkBindBufferMemory) each(vkMapMemory)             \
  each(vkGetBufferDeviceAddress) each(vkCreateShaderModule) each(vkDestroyShaderModule)            \
  each(vkCreatePipelineLayout) each(vkDestroyPipelineLayout) each(vkCreateComputePipelines)        \
  each(vkDestroyPipeline) each(vkCreatePipelineCache) each(vkDestroyPipelineCache)                 \
  each(vkGetPipelineCacheData) each(vkCreateCommandPool) each(vkDestroyCommandPool)                \
  each(vkAllocateCommandBuffers) each(vkBeginCommandBuffer) each(vkEndCommandBuffer)               \
  each(vkCreateFence) each(vkDestroyFence) each(vkWaitForFences) each(vkResetFences)               \
  each(vkCreateQueryPool) each(vkDestroyQueryPool) each(vkGetQueryPoolResults)                     \
  each(vkCmdBindPipeline) each(vkCmdPushConstants) each(vkCmdDispatch) each(vkCmdCopyBuffer)       \
  each(vkCmdPipelineBarrier) each(vkCmdResetQueryPool) each(vkCmdWriteTimestamp)                   \
  each(vkGetFenceStatus)
// clang-format on

namespace qc::vulkan {

/// Zeroed memory for free(). The runtime has no constructors to run, and no C++ library.
template <typename T>
T *allocate(int64_t count, Failure &failure) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
  auto *memory = static_cast<T *>(calloc(count + 1, sizeof(T)));
  if (!memory)
    failure.set(QcOutOfMemory, "out of memory");
  return memory;
}

/// Whether this process is the child of one that had started Vulkan. A driver's threads and
/// connections do not survive a fork, so the child must not even free what it has inherited.
bool isForked();
bool isUsable(Failure &failure);

/// An instance. With QC_VULKAN_VALIDATE set it runs under the validation layer, and a message from
/// that fails every later call.
struct Api {
  VkInstance instance;
#define QC_DECLARE(name) PFN_##name name;
  QC_VULKAN_FUNCTIONS(QC_DECLARE)
#undef QC_DECLARE
  VkDebugUtilsMessengerEXT messenger;
  Failure complaint;

  bool open(Failure &failure);
  void close();
  /// `doing` completes "while ...".
  bool succeeded(VkResult result, const char *doing, Failure &failure) const;
};

} // namespace qc::vulkan
