qc_library(Interpreter SOURCES Evaluator.cpp Interpreter.cpp Sums.cpp PUBLIC qc::Graph)
