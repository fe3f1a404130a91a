// From a graph to an image. The backend and the library writer both start from it.
#pragma once

#include "DeviceClass.h"
#include "qc/Backends/Vulkan.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/ConstantPool.h"

namespace qc::vulkan {

/// What the host tells its caller about a step.
struct StepNotes {
  std::vector<std::string> results;
  std::string algorithm; ///< Empty unless the step launches.
  Dim multiplyAdds;
  Error failure{};
  /// Of a step that shows a tensor: its position in LoweringOptions::observed, and its layout.
  size_t observed = 0;
  Shape shape;
  Extents strides;
};

struct CompiledImage {
  Signature signature;
  Shape sizes;
  std::vector<int64_t> words;
  ConstantPool constants;
  std::vector<std::string> hostNodes;
  std::vector<std::string> deviceNeeds;
  /// Of the last plan.
  std::vector<StepNotes> steps;

  const Image &image() const { return *reinterpret_cast<const Image *>(words.data()); }
};

using ShaderListener = std::function<void(VulkanShader)>;

/// One plan for each of `devices`.
Result<CompiledImage> compileImage(const Graph &graph, const LoweringOptions &options,
                                   std::span<const DeviceClass> devices,
                                   const ShaderListener &listener = {});

} // namespace qc::vulkan
