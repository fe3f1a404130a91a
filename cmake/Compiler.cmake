# Finds Clang. Compilers evaluate a call's arguments in different orders, and the order in which a
# graph's nodes are made shows in a quantized file, so no other compiler will do.
if(NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++)
endif()
if(NOT DEFINED ENV{CC} AND NOT CMAKE_TOOLCHAIN_FILE)
  find_program(CMAKE_C_COMPILER NAMES clang-19 clang)
endif()
enable_language(C CXX)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "qc is built with Clang 19, not with ${CMAKE_CXX_COMPILER}. A program that "
                      "uses qc may have another compiler; see docs/building.md.")
endif()
