// From GLSL to SPIR-V, with glslang.
#pragma once

#include "qc/Support/Error.h"

#include <vector>

namespace qc::vulkan {

Result<std::vector<uint32_t>> compileGlsl(const std::string &source);

} // namespace qc::vulkan
