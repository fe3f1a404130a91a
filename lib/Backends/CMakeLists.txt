add_subdirectory(CPU)
add_subdirectory(Interpreter)

qc_library(Backends SOURCES Registry.cpp Runner.cpp PUBLIC qc::Graph PRIVATE qc::CPU qc::Interpreter)
