qc_library(Tensor SOURCES Codes.cpp Dim.cpp ElemKind.cpp FusedRows.cpp Tensor.cpp Type.cpp PUBLIC qc::Support)
