// The Vulkan backend: compute shaders through GLSL, run in this process or put into a library.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

/// CompileOptions::device may end in a colon and one of shaderSets(), to take those shaders instead
/// of the fastest that the device can run.
std::shared_ptr<const Backend> makeVulkanBackend();

/// "matrices", "processor", "dots" and "portable".
std::vector<std::string> shaderSets();

struct VulkanDevice {
  std::string name;
  /// The fastest shaders that it can run, or if it can run none, what it lacks.
  std::string shaders;
  std::string lacks;
};

/// In the order that gives each its number. No device is an error.
Result<std::vector<VulkanDevice>> listVulkanDevices();

struct VulkanShader {
  std::string algorithm;
  std::string glsl;
  std::vector<uint32_t> spirv;
  bool needsBarrier;
};

/// One for each dispatch of the graph. It needs no device.
Result<std::vector<VulkanShader>> compileToShaders(const Graph &graph, const std::string &shaders);

} // namespace qc
