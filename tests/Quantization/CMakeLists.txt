qc_test(Quantization
  SOURCES BodiesTest.cpp CancelTest.cpp GradientsTest.cpp MergeTest.cpp MixedWidthsTest.cpp ProfileTest.cpp
          QuantizerTest.cpp RandomNetworkTest.cpp RandomOptionsTest.cpp RangesTest.cpp
          StructureTest.cpp TransformerTest.cpp TuningTest.cpp WeightsTest.cpp
          ../Backends/RandomGraph.cpp
  LIBRARIES qc::Quantization qc::Transforms qc::Data qc::Library qc::Onnx)
target_include_directories(QuantizationTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Quantization)
