qc_library(Transforms
  SOURCES ActivationRules.cpp FoldConstants.cpp FoldQuantization.cpp Prepare.cpp ProductRules.cpp
          Rules.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Interpreter)
