// Turns SPIR-V into pipelines, through a cache that can be kept in the file QC_VULKAN_CACHE.
#pragma once

#include "Device.h"

namespace qc::vulkan {

bool openPipelineCache(Device &device, Failure &failure);
/// A cache that cannot be written only costs time, so that is no error.
void savePipelineCache(const Device &device);

bool createPipeline(const Device &device, Items<uint32_t> code, VkPipeline &pipeline,
                    Failure &failure);

} // namespace qc::vulkan
