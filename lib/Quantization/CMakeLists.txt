qc_library(Quantization
  SOURCES Calibration.cpp ChannelAxes.cpp Demands.cpp Digest.cpp Energies.cpp ErrorSums.cpp
          EvenBins.cpp Fidelity.cpp FixedPoint.cpp GraphWriter.cpp Histogram.cpp IoTypes.cpp
          KeepFloat.cpp Lanes.cpp OutputParts.cpp Parallel.cpp Parameters.cpp Placement.cpp
          Products.cpp ProfileMerger.cpp ProfileReader.cpp ProfileWriter.cpp Profiler.cpp
          Quantizer.cpp RangeCosts.cpp RowScaler.cpp SampleLoop.cpp SharedScales.cpp Statistics.cpp
          TargetRules.cpp ValueRanges.cpp YamlTree.cpp
          Comparison/ChannelFit.cpp Comparison/Charts.cpp Comparison/Comparison.cpp
          Comparison/LayerCosts.cpp Comparison/LayerErrors.cpp Comparison/LayerTally.cpp
          Comparison/Matching.cpp Comparison/OutputTally.cpp Comparison/Page.cpp
          Tuning/Allocation.cpp Tuning/ChannelFactors.cpp Tuning/Equalization.cpp
          Tuning/FloorSearch.cpp Tuning/Gradients.cpp Tuning/InputModels.cpp Tuning/InputStudy.cpp
          Tuning/Ladders.cpp Tuning/Ranges.cpp Tuning/RunCost.cpp Tuning/SampleSplit.cpp
          Tuning/ScalingPlan.cpp Tuning/Seeds.cpp Tuning/Sites.cpp Tuning/Study.cpp
          Tuning/StudyGraph.cpp Tuning/Tuner.cpp Tuning/Views.cpp
          Weights/CodeGrid.cpp Weights/InputMoments.cpp Weights/Matrices.cpp
          Weights/ProductWeights.cpp Weights/Rounding.cpp
  PUBLIC qc::Backends qc::Data
  PRIVATE qc::Transforms qc::LLVM)
