qc_library(Kernel
  SOURCES AssignLayouts.cpp Edits.cpp Evaluate.cpp Expr.cpp Fusion.cpp Index.cpp IndexMaps.cpp
          Kernel.cpp Layout.cpp Math.cpp MemoryPlan.cpp Program.cpp QuantizedMath.cpp Range.cpp
          Simplify.cpp TileLoops.cpp Trimming.cpp WeightMatrix.cpp
  PUBLIC qc::Tensor)
