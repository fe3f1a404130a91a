qc_library(CPU
  SOURCES Compile.cpp Depthwise.cpp ExprEmitter.cpp Instructions.cpp Jit.cpp LoopNest.cpp
          MachineCode.cpp MatrixEmitter.cpp MatrixTiling.cpp Operations.cpp PackedProduct.cpp
          PackedWeights.cpp Reductions.cpp Schedule.cpp StepEmitter.cpp StreamedProduct.cpp Target.cpp
          ProductCosts.cpp WeightMatrix.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Runtime qc::LLVM)

# A target of its own, so that only programs that write libraries carry a linker.
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})
qc_library(CPULibrary
  SOURCES Library/Header.cpp Library/Interface.cpp Library/Library.cpp Library/Link.cpp
  PUBLIC qc::CPU
  PRIVATE qc::RuntimeBitcode qc::LLVM lldELF lldCommon ${CMAKE_DL_LIBS})
