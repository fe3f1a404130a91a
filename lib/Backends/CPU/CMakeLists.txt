qc_library(CPU
  SOURCES Borders.cpp Compile.cpp Depthwise.cpp DepthwisePairs.cpp DepthwiseTaps.cpp ExprEmitter.cpp
          Instructions.cpp Jit.cpp LaneSteps.cpp
          LoopNest.cpp MachineCode.cpp Microkernel.cpp Narrowing.cpp
          Operations.cpp PackedProduct.cpp PackedWeights.cpp ProductCosts.cpp ProductEpilogue.cpp
          ProductPlan.cpp ProductView.cpp Reductions.cpp RoundTrips.cpp SafeRuns.cpp SampleLoops.cpp
          Schedule.cpp StepEmitter.cpp
          StreamedOperands.cpp
          StreamedProduct.cpp TapPairs.cpp Target.cpp TileLoop.cpp TileStep.cpp TransposingMap.cpp
           Winograd.cpp WinogradPatches.cpp WinogradPlan.cpp WinogradWeights.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Runtime qc::LLVM)

# A target of its own, so that only programs that write libraries carry a linker.
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})
qc_library(CPULibrary
  SOURCES Library/Header.cpp Library/Interface.cpp Library/Library.cpp Library/Link.cpp
  PUBLIC qc::CPU
  PRIVATE qc::RuntimeBitcode qc::LLVM lldELF lldCommon ${CMAKE_DL_LIBS})
