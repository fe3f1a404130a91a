// Stands in for the Vulkan backend.
#include "../Vulkan/Compile.h"
#include "SwitchedOff.h"

namespace qc {

std::shared_ptr<const Backend> makeVulkanBackend() { return nullptr; }

std::vector<std::string> shaderSets() { return {}; }

Result<std::vector<VulkanDevice>> listVulkanDevices() { return switchedOff("vulkan"); }

Result<std::vector<VulkanShader>> compileToShaders(const Graph &, const std::string &) {
  return switchedOff("vulkan");
}

Result<vulkan::CompiledImage> vulkan::compileImage(const Graph &, const LoweringOptions &,
                                                   std::span<const DeviceClass>,
                                                   const ShaderListener &) {
  return switchedOff("vulkan");
}

} // namespace qc
