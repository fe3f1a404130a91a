add_library(quantize-timer MODULE QuantizeTimer.cpp)
target_link_libraries(quantize-timer PRIVATE qc::Tensor)
set_target_properties(quantize-timer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
