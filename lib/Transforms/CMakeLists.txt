qc_library(Transforms
  SOURCES ActivationRules.cpp AttentionRules.cpp Bodies.cpp FoldConstants.cpp FoldQuantization.cpp
          FitToBackend.cpp LeastSizes.cpp LowerProducts.cpp
          FormulaRules.cpp Prepare.cpp ProductRules.cpp Rules.cpp WidenHalves.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Interpreter)
