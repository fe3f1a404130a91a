#include "Device.h"

#include "../Processor.h"
#include "Pipelines.h"

#include <stdio.h>
#include <time.h>

namespace qc::vulkan {
namespace {

/// The first type among `allowed` that has all of `wanted`, or -1. Faster types come first.
int findMemoryType(const VkPhysicalDeviceMemoryProperties &memory, uint32_t allowed,
                   VkMemoryPropertyFlags wanted) {
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type)
    if ((allowed >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & wanted) == wanted)
      return static_cast<int>(type);
  return -1;
}

/// Vulkan promises a type for the second try.
uint32_t memoryTypeFor(const Device &device, uint32_t allowed, Memory::Place place) {
  VkPhysicalDeviceMemoryProperties memory;
  device.api.vkGetPhysicalDeviceMemoryProperties(device.survey.handle, &memory);
  if (place == Memory::OnDevice)
    return findMemoryType(memory, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  constexpr VkMemoryPropertyFlags shared =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  int cached = findMemoryType(memory, allowed, shared | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  return cached >= 0 ? cached : findMemoryType(memory, allowed, shared);
}

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

VkAccessFlags accessesOf(VkPipelineStageFlags stages) {
  VkAccessFlags accesses = 0;
  if (stages & shaderStage)
    accesses |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  if (stages & copyStage)
    accesses |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  if (stages & hostStage)
    accesses |= VK_ACCESS_HOST_READ_BIT;
  return accesses;
}

} // namespace

bool Device::connect(Failure &failure) {
  auto has = [&](Feature feature) { return (survey.traits.abilities.features & feature) != 0; };
  VkPhysicalDeviceVulkan12Features newer{.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                         .storageBuffer8BitAccess = true,
                                         .shaderInt8 = has(HasMatrices),
                                         .bufferDeviceAddress = true,
                                         .vulkanMemoryModel = has(HasMatrices),
                                         .vulkanMemoryModelDeviceScope = has(HasMatrices)};
  VkPhysicalDeviceVulkan11Features older{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         &newer, true};
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                 &older,
                                 {.shaderFloat64 = has(HasFloat64), .shaderInt64 = has(HasInt64)}};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, nullptr, true};
  VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV, nullptr, true};
  const char *extensions[2];
  uint32_t extensionCount = 0;
  auto extend = [&](Feature feature, const char *name, auto &features) {
    if (!has(feature))
      return;
    extensions[extensionCount++] = name;
    features.pNext = core.pNext;
    core.pNext = &features;
  };
  extend(HasDotProducts, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, dots);
  extend(HasMatrices, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);

  float priority = 1;
  VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                .queueFamilyIndex = survey.queueFamily,
                                .queueCount = 1,
                                .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .pNext = &core,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queue,
                          .enabledExtensionCount = extensionCount,
                          .ppEnabledExtensionNames = extensions};
  if (!api.succeeded(api.vkCreateDevice(survey.handle, &info, nullptr, &handle),
                     "opening the device", failure))
    return false;
  api.vkGetDeviceQueue(handle, survey.queueFamily, 0, &queue_);
  return true;
}

bool Device::open(const char *wanted, Failure &failure) {
  pthread_mutex_init(&queueLock_, nullptr);
  VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Arguments)};
  VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                    .pushConstantRangeCount = 1,
                                    .pPushConstantRanges = &arguments};
  return api.open(failure) && chooseDevice(api, wanted, survey, failure) && connect(failure) &&
         api.succeeded(api.vkCreatePipelineLayout(handle, &layout, nullptr, &pipelineLayout),
                       "opening the device", failure) &&
         openPipelineCache(*this, failure);
}

void Device::close() {
  if (handle) {
    api.vkDestroyPipelineCache(handle, pipelineCache, nullptr);
    api.vkDestroyPipelineLayout(handle, pipelineLayout, nullptr);
    api.vkDestroyDevice(handle, nullptr);
  }
  api.close();
  pthread_mutex_destroy(&queueLock_);
}

bool Device::submit(VkCommandBuffer commands, VkFence fence, Failure &failure) {
  VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                    .commandBufferCount = 1,
                    .pCommandBuffers = &commands};
  pthread_mutex_lock(&queueLock_);
  VkResult result = api.vkQueueSubmit(queue_, 1, &info, fence);
  pthread_mutex_unlock(&queueLock_);
  // Work that was taken has to be waited for, whatever the validation layer says of it.
  return result == VK_SUCCESS || api.succeeded(result, "taking its commands", failure);
}

Device *openDevice(const char *wanted, Failure &failure) {
  // A driver's threads keep the mode of the one that starts them.
  runtime::StandardFloats floats;
  auto *device = allocate<Device>(1, failure);
  if (!device || device->open(wanted, failure))
    return device;
  closeDevice(device);
  return nullptr;
}

void closeDevice(Device *device) {
  if (device && !isForked())
    device->close();
  free(device);
}

const DeviceTraits &traitsOf(const Device &device) { return device.survey.traits; }

bool Memory::open(const Device &device, int64_t bytes, Place place, const char *purpose,
                  Failure &failure) {
  const Api &api = device.api;
  char doing[96];
  snprintf(doing, sizeof(doing), "allocating %lld bytes for %s", static_cast<long long>(bytes),
           purpose);
  auto succeeded = [&](VkResult result) { return api.succeeded(result, doing, failure); };
  if (bytes > device.survey.largestAllocation - bufferAlignment)
    return succeeded(VK_ERROR_OUT_OF_DEVICE_MEMORY);
  VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes + bufferAlignment),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!succeeded(api.vkCreateBuffer(device.handle, &info, nullptr, &buffer)))
    return false;
  VkMemoryRequirements needs;
  api.vkGetBufferMemoryRequirements(device.handle, buffer, &needs);
  VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                  VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                               memoryTypeFor(device, needs.memoryTypeBits, place)};
  if (!succeeded(api.vkAllocateMemory(device.handle, &request, nullptr, &allocation)) ||
      !succeeded(api.vkBindBufferMemory(device.handle, buffer, allocation, 0)))
    return false;
  VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer};
  address = api.vkGetBufferDeviceAddress(device.handle, &which);
  return place == OnDevice || succeeded(api.vkMapMemory(device.handle, allocation, 0, VK_WHOLE_SIZE,
                                                        0, reinterpret_cast<void **>(&mapped)));
}

void Memory::close(const Device &device) const {
  device.api.vkDestroyBuffer(device.handle, buffer, nullptr);
  device.api.vkFreeMemory(device.handle, allocation, nullptr);
}

bool Commands::open(Device &device, Failure &failure) {
  device_ = &device;
  const Api &api = device.api;
  auto succeeded = [&](VkResult result) {
    return api.succeeded(result, "making command buffers", failure);
  };
  VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                               VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                               device.survey.queueFamily};
  if (!succeeded(api.vkCreateCommandPool(device.handle, &pool, nullptr, &pool_)))
    return false;
  VkCommandBufferAllocateInfo buffers{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                      pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, count};
  VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  return succeeded(api.vkAllocateCommandBuffers(device.handle, &buffers, buffers_)) &&
         succeeded(api.vkCreateFence(device.handle, &fence, nullptr, &fence_));
}

void Commands::close() const {
  if (!device_)
    return;
  device_->api.vkDestroyFence(device_->handle, fence_, nullptr);
  device_->api.vkDestroyCommandPool(device_->handle, pool_, nullptr);
}

bool Commands::begin(int position, Failure &failure) {
  present_ = buffers_[position];
  VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  return device_->api.succeeded(device_->api.vkBeginCommandBuffer(present_, &info),
                                "recording commands", failure);
}

void Commands::barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) const {
  constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, accessesOf(before) & writes,
                         accessesOf(after)};
  device_->api.vkCmdPipelineBarrier(present_, before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Commands::copy(const Memory &from, int64_t fromOffset, const Memory &to, int64_t toOffset,
                    int64_t bytes) const {
  VkBufferCopy region{static_cast<VkDeviceSize>(fromOffset), static_cast<VkDeviceSize>(toOffset),
                      static_cast<VkDeviceSize>(bytes)};
  if (bytes > 0)
    device_->api.vkCmdCopyBuffer(present_, from.buffer, to.buffer, 1, &region);
}

bool Commands::end(Failure &failure) const {
  return device_->api.succeeded(device_->api.vkEndCommandBuffer(present_), "recording commands",
                                failure);
}

bool Commands::submitAndWait(int position, const char *doing, Failure &failure) {
  const Api &api = device_->api;
  if (!api.succeeded(api.vkResetFences(device_->handle, 1, &fence_), doing, failure) ||
      !device_->submit(buffers_[position], fence_, failure))
    return false;
  // Waking a thread takes as long as a small model does. A processor needs the core, though.
  constexpr int64_t spinNanoseconds = 2'000'000;
  if ((device_->survey.traits.abilities.features & IsProcessor) == 0)
    for (int64_t start = nanoseconds(); nanoseconds() - start < spinNanoseconds;)
      if (api.vkGetFenceStatus(device_->handle, fence_) != VK_NOT_READY)
        break;
  return api.succeeded(api.vkWaitForFences(device_->handle, 1, &fence_, true, UINT64_MAX), doing,
                       failure);
}

} // namespace qc::vulkan
