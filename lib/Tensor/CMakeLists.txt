qc_library(Tensor SOURCES Codes.cpp Dim.cpp ElemKind.cpp FusedRows.cpp Scalars.cpp Tensor.cpp Type.cpp
  PUBLIC qc::Support)
