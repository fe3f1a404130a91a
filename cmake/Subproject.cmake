# qc inside another project, by FetchContent or add_subdirectory. It gets a build of its own, and the
# project gets the targets that find_package(qc) gives. So qc is always optimized and built by Clang,
# and no flag of the project, such as -ffast-math, can change its results.
include(ExternalProject)

set(QC_CMAKE_ARGS "" CACHE STRING "More arguments for configuring qc's own build")

set(folder ${PROJECT_BINARY_DIR}/build)
set(library ${folder}/libqc.so.${PROJECT_VERSION})
list(TRANSFORM qc_tools PREPEND ${folder}/bin/ OUTPUT_VARIABLE programs)
set(passed_on)
foreach(name ${qc_switches} CMAKE_CXX_COMPILER_LAUNCHER CMAKE_PREFIX_PATH)
  if(DEFINED ${name})
    string(REPLACE ";" "|" value "${${name}}")
    list(APPEND passed_on "-D${name}=${value}")
  endif()
endforeach()

ExternalProject_Add(qc-build
  SOURCE_DIR ${PROJECT_SOURCE_DIR}
  BINARY_DIR ${folder}
  CONFIGURE_COMMAND ${CMAKE_COMMAND} -E env --unset=CC --unset=CFLAGS --unset=CXX --unset=CXXFLAGS
                    --unset=LDFLAGS --unset=CMAKE_BUILD_TYPE --unset=CMAKE_TOOLCHAIN_FILE
                    ${CMAKE_COMMAND} -S <SOURCE_DIR> -B <BINARY_DIR> -G Ninja
                    ${passed_on} -DQC_BUILD_TESTS=OFF ${QC_CMAKE_ARGS}
  LIST_SEPARATOR |
  BUILD_COMMAND ${CMAKE_COMMAND} --build <BINARY_DIR>
  BUILD_ALWAYS ON
  BUILD_BYPRODUCTS ${library} ${programs}
  USES_TERMINAL_BUILD ON
  INSTALL_COMMAND "")

add_library(qc::qc SHARED IMPORTED GLOBAL)
set_target_properties(qc::qc PROPERTIES
  IMPORTED_LOCATION ${library}
  IMPORTED_SONAME libqc.so.${qc_soversion}
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
add_dependencies(qc::qc qc-build)

foreach(tool ${qc_tools})
  add_executable(qc::${tool} IMPORTED GLOBAL)
  set_target_properties(qc::${tool} PROPERTIES IMPORTED_LOCATION ${folder}/bin/${tool})
  add_dependencies(qc::${tool} qc-build)
endforeach()
