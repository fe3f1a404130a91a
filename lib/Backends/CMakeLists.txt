add_subdirectory(CPU)
add_subdirectory(Interpreter)
add_subdirectory(Library)
add_subdirectory(Vulkan)

qc_library(Backends SOURCES KernelProfile.cpp Registry.cpp Runner.cpp
  PUBLIC qc::Graph PRIVATE qc::CPU qc::Interpreter qc::Vulkan)
