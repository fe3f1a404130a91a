// The part of a model on a device that its sessions share.
#pragma once

#include "Device.h"

namespace qc::vulkan {

struct LoadedPlan {
  Device *device;
  const Image *image;
  const Plan *plan;
  VkPipeline *pipelines; ///< One for each shader.
  Memory constants;
};

} // namespace qc::vulkan
