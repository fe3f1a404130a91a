qc_library(Interpreter SOURCES Evaluator.cpp Interpreter.cpp KernelRunner.cpp Sums.cpp PUBLIC qc::Graph)
