# Debian's glslang package names these two without finding them.
find_package(Threads REQUIRED)
find_package(SPIRV-Tools-opt REQUIRED CONFIG)
find_package(glslang REQUIRED CONFIG)

set(definitions)
foreach(name common denormals directProduct reduction rounding tiledProduct)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Glsl/${name}.glsl)
  file(READ Glsl/${name}.glsl text)
  string(APPEND definitions "const std::string_view qc::vulkan::glsl::${name} = R\"glsl(${text})glsl\";\n")
endforeach()
file(CONFIGURE OUTPUT Glsl.cpp CONTENT "#include \"Glsl.h\"\n\n@definitions@" @ONLY)

qc_library(Vulkan
  SOURCES Compile.cpp DirectProduct.cpp Function.cpp ImageWriter.cpp Magnitudes.cpp Maps.cpp
          Placement.cpp Product.cpp ProductFunctions.cpp Reductions.cpp Rewrites.cpp RowChains.cpp
          Scalars.cpp Schedule.cpp
          Shader.cpp Spirv.cpp TiledProduct.cpp Vulkan.cpp ${CMAKE_CURRENT_BINARY_DIR}/Glsl.cpp
  PUBLIC qc::Graph
  PRIVATE qc::VulkanLauncher glslang::glslang glslang::SPIRV
          glslang::glslang-default-resource-limits)
