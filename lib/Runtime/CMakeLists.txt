find_package(Threads REQUIRED)
qc_library(Runtime SOURCES Context.cpp Run.cpp PUBLIC Threads::Threads)

if(QC_BACKEND_VULKAN)
  find_package(VulkanHeaders REQUIRED CONFIG)
  get_target_property(vulkan_headers Vulkan::Headers INTERFACE_INCLUDE_DIRECTORIES)
  set(launcher Api.cpp CompiledModel.cpp Device.cpp LoadedPlan.cpp Pipelines.cpp Session.cpp Survey.cpp)
  list(TRANSFORM launcher PREPEND Vulkan/)
  qc_library(VulkanLauncher SOURCES ${launcher} PRIVATE Threads::Threads Vulkan::Headers ${CMAKE_DL_LIBS})
  set(launcher_flags -idirafter ${vulkan_headers})
endif()
if(NOT QC_BACKEND_CPU)
  return()
endif()

# The same sources as bitcode for each target. A compiled model keeps what it uses of them.
find_program(QC_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
find_path(QC_AARCH64_LIBC_HEADERS sys/auxv.h PATHS /usr/aarch64-linux-gnu/include NO_DEFAULT_PATH
          REQUIRED)
find_path(QC_ARM_LIBC_HEADERS sys/auxv.h PATHS /usr/arm-linux-gnueabihf/include NO_DEFAULT_PATH
          REQUIRED)
# With this in its place, no target needs the headers of a C++ library.
file(CONFIGURE OUTPUT freestanding/cstdint CONTENT "#include <stdint.h>\n")

function(runtime_bitcode name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;OPTIONS")
  list(TRANSFORM arg_SOURCES REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" includes ${arg_SOURCES})
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@includes@" @ONLY)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${stem}.bc
    COMMAND ${QC_CLANG} -std=c++20 -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -nostdinc++
            ${arg_OPTIONS} -I${CMAKE_CURRENT_BINARY_DIR}/freestanding -I${PROJECT_SOURCE_DIR}/include
            -I${CMAKE_CURRENT_SOURCE_DIR} -MD -MF ${stem}.d -emit-llvm -c ${stem}.cpp -o ${stem}.bc
    DEPENDS ${stem}.cpp
    DEPFILE ${stem}.d
    VERBATIM)
  set(bitcode ${bitcode} ${stem}.bc PARENT_SCOPE)
endfunction()

set(hosted Context.cpp Run.cpp)
runtime_bitcode(x86 SOURCES ${hosted} ${launcher} OPTIONS -fPIC ${launcher_flags})
# Outlined atomics would need the compiler's support library.
runtime_bitcode(aarch64 SOURCES ${hosted} ${launcher}
  OPTIONS --target=aarch64-linux-gnu -fPIC -mno-outline-atomics -nostdlibinc
          -idirafter ${QC_AARCH64_LIBC_HEADERS} ${launcher_flags})
# It has to run without NEON, to say that there is none.
runtime_bitcode(arm SOURCES ${hosted}
  OPTIONS --target=armv7a-linux-gnueabihf -mfpu=vfpv3-d16 -fPIC -nostdlibinc
          -idirafter ${QC_ARM_LIBC_HEADERS})
runtime_bitcode(cortexM SOURCES Run.cpp OPTIONS --target=thumbv6m-none-eabi -ffreestanding -Os)
runtime_bitcode(cortexMF SOURCES Run.cpp OPTIONS --target=thumbv7em-none-eabihf -ffreestanding -Os)

qc_library(RuntimeBitcode SOURCES Bitcode.cpp ${bitcode})
set_source_files_properties(Bitcode.cpp PROPERTIES OBJECT_DEPENDS "${bitcode}"
  COMPILE_DEFINITIONS "QC_BITCODE_FOLDER=\"${CMAKE_CURRENT_BINARY_DIR}\"")
