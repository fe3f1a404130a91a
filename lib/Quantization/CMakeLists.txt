qc_library(Quantization
  SOURCES Balancing.cpp Calibration.cpp ChannelAxes.cpp Digest.cpp Fidelity.cpp Histogram.cpp KeepFloat.cpp
          Parameters.cpp Placement.cpp ProfileFile.cpp Profiler.cpp Quantizer.cpp Statistics.cpp
          WeightRounding.cpp Weights.cpp
  PUBLIC qc::Backends
  PRIVATE qc::Transforms qc::LLVM)
