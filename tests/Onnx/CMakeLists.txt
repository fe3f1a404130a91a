find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)

qc_test(Onnx SOURCES ImportTest.cpp IndexingTest.cpp RoundTripTest.cpp
        LIBRARIES qc::Onnx qc::Transforms onnx_proto)

# Lets the Python tests show an exported model to the onnx package and to ONNX Runtime.
add_executable(onnx-reexport Reexport.cpp)
set_target_properties(onnx-reexport PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(onnx-reexport PRIVATE qc::Onnx)

# Runs many of ONNX's node tests in one process.
add_executable(onnx-node-runner NodeRunner.cpp)
set_target_properties(onnx-node-runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(onnx-node-runner PRIVATE qc::Backends qc::Data qc::Onnx)
