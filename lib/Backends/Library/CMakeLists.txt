# A target of its own, so that only programs that write libraries carry a linker.
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})
qc_library(Library SOURCES Header.cpp Interface.cpp Library.cpp Link.cpp Variants.cpp
  PUBLIC qc::Graph
  PRIVATE qc::CPU qc::Vulkan qc::RuntimeBitcode qc::LLVM lldELF lldCommon ${CMAKE_DL_LIBS})
target_include_directories(qcLibrary PRIVATE ..)
