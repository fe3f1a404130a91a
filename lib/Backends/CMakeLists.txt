add_subdirectory(Interpreter)
if(QC_BACKEND_CPU)
  add_subdirectory(CPU)
  add_subdirectory(Library)
else()
  # The quantizer still weighs what products cost on a processor.
  qc_library(CPU
    SOURCES SwitchedOff/CPU.cpp CPU/Instructions.cpp CPU/Platform.cpp CPU/Target.cpp
            CPU/Products/ProductCosts.cpp CPU/Products/ProductPlan.cpp CPU/Products/WinogradPlan.cpp
    PUBLIC qc::Graph PRIVATE qc::LLVM)
  target_include_directories(qcCPU PRIVATE CPU)
  add_library(qc::Library ALIAS qcCPU)
endif()
if(QC_BACKEND_VULKAN)
  add_subdirectory(Vulkan)
else()
  qc_library(Vulkan SOURCES SwitchedOff/Vulkan.cpp PUBLIC qc::Graph)
endif()

qc_library(Backends SOURCES CompiledGraph.cpp KernelProfile.cpp Registry.cpp Runner.cpp
  PUBLIC qc::Graph PRIVATE qc::CPU qc::Interpreter qc::Vulkan)
set_source_files_properties(Registry.cpp PROPERTIES
  COMPILE_DEFINITIONS QC_BACKEND_INTERPRETER=$<BOOL:${QC_BACKEND_INTERPRETER}>)
