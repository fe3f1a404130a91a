qc_library(Graph
  SOURCES Builder.cpp Graph.cpp GraphLowering.cpp Lowering.cpp NodeLowering.cpp Printer.cpp
          ProgramWriter.cpp Rewriter.cpp RoughFunctions.cpp States.cpp
          Ops/Control.cpp Ops/Derived.cpp Ops/GridSample.cpp Ops/Indexing.cpp Ops/Ranking.cpp
          Ops/Lookup.cpp Ops/Rows.cpp Ops/Selection.cpp
          Ops/Convolution.cpp Ops/Elementwise.cpp Ops/Matrix.cpp Ops/Movement.cpp
          Ops/Normalization.cpp Ops/Ops.cpp Ops/Pool.cpp Ops/ProductLowering.cpp Ops/Reduction.cpp
          Ops/Resize.cpp Ops/Embedding.cpp Ops/Transformer.cpp Ops/WindowGeometry.cpp
  PUBLIC qc::Kernel)
