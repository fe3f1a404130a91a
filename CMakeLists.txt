cmake_minimum_required(VERSION 3.25)
project(qc VERSION 0.1.0 DESCRIPTION "Ahead-of-time quantization compiler" LANGUAGES NONE)

include(cmake/Options.cmake)
if(NOT PROJECT_IS_TOP_LEVEL)
  include(cmake/Subproject.cmake)
  return()
endif()

include(cmake/Compiler.cmake)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Contracting a * b + c into one rounding would make results depend on the build machine.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers
                    -Wno-sign-compare $<$<BOOL:${QC_WARNINGS_AS_ERRORS}>:-Werror>)

include(cmake/QcLibrary.cmake)
include(cmake/Llvm.cmake)

foreach(folder Support Tensor Kernel Graph Runtime Backends Data Transforms Onnx Quantization)
  add_subdirectory(lib/${folder})
endforeach()
if(QC_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
include(cmake/Package.cmake)

if(QC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
  # The tests build these against the package. Here they only get their flags, for the linter.
  add_subdirectory(examples/backend EXCLUDE_FROM_ALL)
  add_subdirectory(examples/loader EXCLUDE_FROM_ALL)
endif()

include(cmake/Precompile.cmake)
