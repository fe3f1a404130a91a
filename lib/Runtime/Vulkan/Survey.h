// What each physical device offers, and the choice among them.
#pragma once

#include "Api.h"

namespace qc::vulkan {

struct Survey {
  VkPhysicalDevice handle;
  DeviceTraits traits;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceVulkan12Properties floatControls;
  int64_t largestAllocation;
  uint32_t queueFamily;
  uint32_t timestampBits;
};

/// Takes what openDevice() does.
bool chooseDevice(const Api &api, const char *wanted, Survey &chosen, Failure &failure);

} // namespace qc::vulkan
