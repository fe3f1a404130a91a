add_subdirectory(CPU)
add_subdirectory(Interpreter)

qc_library(Backends SOURCES KernelProfile.cpp Registry.cpp Runner.cpp
  PUBLIC qc::Graph PRIVATE qc::CPU qc::Interpreter)
