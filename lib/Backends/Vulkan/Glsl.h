// The fixed parts of shaders, from the files in Glsl/.
#pragma once

#include <string_view>

namespace qc::vulkan::glsl {

extern const std::string_view common;
extern const std::string_view rounding;
extern const std::string_view denormals;
extern const std::string_view reduction;
extern const std::string_view directProduct;
extern const std::string_view tiledProduct;

} // namespace qc::vulkan::glsl
