# The fuzz targets. scripts/fuzz builds and runs them.
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)

function(qc_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  # An ordinary build only gives them their flags, for the linter.
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(fuzz-${name} PRIVATE ${arg_LIBRARIES})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

qc_fuzzer(arrays SOURCES Arrays.cpp LIBRARIES qc::Data)
qc_fuzzer(onnx SOURCES Onnx.cpp OnnxMutator.cpp LIBRARIES qc::Onnx onnx_proto)
qc_fuzzer(profile SOURCES Profile.cpp LIBRARIES qc::Quantization)

# Only code that reads or checks input guides the search. In the rest, counting would just cost time.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  foreach(name Tensor Graph Transforms Onnx Data)
    target_compile_options(qc${name} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  set(readers Calibration Histogram ProfileMerger ProfileReader ProfileWriter YamlTree)
  list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/lib/Quantization/\\0.cpp")
  set_property(SOURCE ${readers} TARGET_DIRECTORY qcQuantization
               APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
