# What a user may choose. docs/building.md describes each.
include(CMakeDependentOption)

option(QC_BACKEND_CPU "The CPU backend, and the writing of libraries" ON)
option(QC_BACKEND_INTERPRETER "The interpreter as a backend; folding constants keeps its code" ON)
option(QC_BACKEND_VULKAN "The Vulkan backend" ON)
option(QC_BUILD_TOOLS "Build the command-line tools" ON)
set(qc_switches QC_BACKEND_CPU QC_BACKEND_INTERPRETER QC_BACKEND_VULKAN QC_BUILD_TOOLS)

cmake_dependent_option(QC_BUILD_TESTS "Build the tests" ON "PROJECT_IS_TOP_LEVEL;${qc_switches}" OFF)
option(QC_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

set(qc_tools)
if(QC_BUILD_TOOLS)
  set(qc_tools qc-compare qc-compile qc-profile qc-quantize qc-run)
endif()
set(qc_soversion ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
