find_package(Threads REQUIRED)
qc_library(Runtime SOURCES Runtime.cpp PUBLIC Threads::Threads)

find_package(VulkanHeaders REQUIRED CONFIG)
get_target_property(vulkan_headers Vulkan::Headers INTERFACE_INCLUDE_DIRECTORIES)
set(launcher Api.cpp CompiledModel.cpp Device.cpp LoadedPlan.cpp Pipelines.cpp Session.cpp Survey.cpp)
list(TRANSFORM launcher PREPEND Vulkan/)
qc_library(VulkanLauncher SOURCES ${launcher} PRIVATE Threads::Threads Vulkan::Headers ${CMAKE_DL_LIBS})

# The same sources as bitcode for each target. A compiled model keeps what it uses of them.
set(includes Runtime.cpp ${launcher})
list(TRANSFORM includes REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT WholeRuntime.cpp CONTENT "@includes@" @ONLY)
find_program(QC_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
find_path(QC_AARCH64_LIBC_HEADERS sys/auxv.h PATHS /usr/aarch64-linux-gnu/include NO_DEFAULT_PATH
          REQUIRED)
# With this in its place, no target needs the headers of a C++ library.
file(CONFIGURE OUTPUT freestanding/cstdint CONTENT "#include <stdint.h>\n")

function(runtime_bitcode file)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${QC_CLANG} ${ARGN} -std=c++20 -O2 -fPIC -fno-exceptions -fno-rtti
            -fno-threadsafe-statics -nostdinc++ -I${CMAKE_CURRENT_BINARY_DIR}/freestanding
            -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR} -idirafter ${vulkan_headers}
            -MD -MF ${file}.d
            -emit-llvm -c ${CMAKE_CURRENT_BINARY_DIR}/WholeRuntime.cpp -o ${file}
    DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/WholeRuntime.cpp
    DEPFILE ${file}.d
    VERBATIM)
endfunction()

set(x86 ${CMAKE_CURRENT_BINARY_DIR}/X86.bc)
set(arm ${CMAKE_CURRENT_BINARY_DIR}/Arm.bc)
runtime_bitcode(${x86})
# Outlined atomics would need the compiler's support library.
runtime_bitcode(${arm} --target=aarch64-linux-gnu -mno-outline-atomics
                -nostdlibinc -idirafter ${QC_AARCH64_LIBC_HEADERS})
qc_library(RuntimeBitcode SOURCES Bitcode.cpp ${x86} ${arm})
set_source_files_properties(Bitcode.cpp PROPERTIES OBJECT_DEPENDS "${x86};${arm}"
  COMPILE_DEFINITIONS "QC_X86_BITCODE=\"${x86}\";QC_ARM_BITCODE=\"${arm}\"")
