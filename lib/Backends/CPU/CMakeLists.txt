qc_library(CPU
  SOURCES Borders.cpp Compile.cpp Depthwise.cpp DepthwisePairs.cpp DepthwiseTaps.cpp ExactFloats.cpp ExprEmitter.cpp
          Instructions.cpp Jit.cpp LaneSteps.cpp
          LoopNest.cpp MachineCode.cpp Microkernel.cpp Narrowing.cpp
          Operations.cpp PackedProduct.cpp PackedWeights.cpp Platform.cpp ProductCosts.cpp ProductEpilogue.cpp
          ProductPlan.cpp ProductView.cpp Reductions.cpp RoundTrips.cpp SafeRuns.cpp SampleLoops.cpp
          Schedule.cpp StepEmitter.cpp
          StreamedOperands.cpp
          StreamedProduct.cpp TapPairs.cpp Target.cpp TileLoop.cpp TileStep.cpp TransposingMap.cpp
           Winograd.cpp WinogradPatches.cpp WinogradPlan.cpp WinogradWeights.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Runtime qc::LLVM)
