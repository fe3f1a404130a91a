qc_library(Quantization
  SOURCES Balancing.cpp Calibration.cpp ChannelAxes.cpp Digest.cpp Fidelity.cpp FourBitWeights.cpp
          Demands.cpp GraphWriter.cpp IoTypes.cpp TargetRules.cpp
          Histogram.cpp KeepFloat.cpp Outliers.cpp Parameters.cpp Placement.cpp Products.cpp
          ProfileReader.cpp ProfileWriter.cpp YamlTree.cpp Profiler.cpp Quantizer.cpp EvenBins.cpp FixedPoint.cpp Lanes.cpp ProfileMerger.cpp RangeCosts.cpp RowScaler.cpp SampleLoop.cpp Statistics.cpp
          WeightRounding.cpp Weights.cpp
  PUBLIC qc::Backends qc::Data
  PRIVATE qc::Transforms qc::LLVM)
