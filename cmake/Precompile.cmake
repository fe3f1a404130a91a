# Parsing the standard library, LLVM and GoogleTest is half of the time that compiling takes, and most of
# the linter's. So a target with many files precompiles headers that nearly all of them include.
function(qc_precompile target)
  if(NOT TARGET ${target})
    return()
  endif()
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE headers)
  target_precompile_headers(${target} PRIVATE ${headers} <algorithm> <cmath>)

  # A precompiled header serves only the options that it was made with.
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} NORMALIZE)
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

qc_precompile(qcKernel include/qc/Kernel/Program.h)
qc_precompile(qcCPU lib/Backends/CPU/StepEmitter.h)
qc_precompile(qcOnnx lib/Onnx/Format/Model.h include/qc/Graph/Graph.h)
qc_precompile(qcQuantization include/qc/Quantization/Profile.h)
qc_precompile(qcData include/qc/Support/Files.h include/qc/Graph/Graph.h)
foreach(name Graph Transforms Vulkan)
  qc_precompile(qc${name} include/qc/Graph/Graph.h)
endforeach()
foreach(name Backends Graph Onnx Quantization Tensor Transforms)
  qc_precompile(${name}Tests tests/Testing/Testing.h)
endforeach()
