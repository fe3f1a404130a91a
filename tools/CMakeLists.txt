find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

qc_library(Tool
  SOURCES Common/Arguments.cpp Common/CommandLine.cpp Common/Parser.cpp Common/Readers.cpp
          Common/Samples.cpp Common/Tool.cpp
  PUBLIC qc::Backends qc::Data qc::Onnx nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11)
target_compile_definitions(qcTool PRIVATE QC_VERSION="${PROJECT_VERSION}")
# Parsing arguments is not hot, and optimizing CLI11 triples its build time.
set_source_files_properties(Common/CommandLine.cpp PROPERTIES COMPILE_OPTIONS -O0)

function(qc_tool name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE qc::Tool ${arg_LIBRARIES})
endfunction()

qc_tool(qc-compare SOURCES Compare.cpp LIBRARIES qc::Quantization)
qc_tool(qc-compile SOURCES Compile.cpp LIBRARIES qc::Library)
qc_tool(qc-profile SOURCES Profile.cpp LIBRARIES qc::Quantization)
qc_tool(qc-quantize SOURCES Quantize.cpp LIBRARIES qc::Quantization)
qc_tool(qc-run SOURCES Benchmark.cpp Results.cpp Run.cpp Runners.cpp)
