set(products Depthwise.cpp DepthwisePairs.cpp DepthwiseTaps.cpp LaneSteps.cpp Microkernel.cpp
             PackedProduct.cpp PackedWeights.cpp ProductCosts.cpp ProductEpilogue.cpp
             ProductPlan.cpp ProductView.cpp SafeRuns.cpp StreamedOperands.cpp StreamedProduct.cpp
             TapPairs.cpp TileStep.cpp Winograd.cpp WinogradPatches.cpp WinogradPlan.cpp
             WinogradWeights.cpp)
list(TRANSFORM products PREPEND Products/)

qc_library(CPU
  SOURCES Borders.cpp Compile.cpp ExactFloats.cpp ExprEmitter.cpp Instructions.cpp Jit.cpp
          LoopNest.cpp MachineCode.cpp Narrowing.cpp Operations.cpp Platform.cpp Reductions.cpp
          RoundTrips.cpp SampleLoops.cpp Schedule.cpp StepEmitter.cpp Stores.cpp Target.cpp
          TileLoop.cpp TransposingMap.cpp
          ${products}
  PUBLIC qc::Graph
  PRIVATE qc::Runtime qc::LLVM)
