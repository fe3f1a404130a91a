// The classes of device that shaders are written for.
#pragma once

#include "qc/Runtime/VulkanImage.h"

#include <array>
#include <string_view>

namespace qc::vulkan {

struct DeviceClass {
  std::string_view name;
  Abilities abilities;

  bool has(Feature feature) const { return (abilities.features & feature) != 0; }
};

/// A device takes the first that it can run. The last asks only what Vulkan promises.
inline constexpr std::array<DeviceClass, 4> deviceClasses = {{
    {"matrices", {HasMatrices | HasDotProducts, 48 << 10, 256}},
    {"processor", {IsProcessor, 16 << 10, 128}},
    {"dots", {HasDotProducts, 32 << 10, 256}},
    {"portable", {0, 16 << 10, 128}},
}};

/// GPUs end a dispatch that takes seconds, and lavapipe ends an invocation's loops after 65,535
/// rounds in all. So no invocation loops more often than this in one dispatch.
inline constexpr int64_t maxTrips = 16384;

/// About how many invocations fill a large GPU.
inline constexpr int64_t ampleThreads = 1 << 17;

} // namespace qc::vulkan
