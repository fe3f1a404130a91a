qc_test(Quantization
  SOURCES BodiesTest.cpp MergeTest.cpp ProfileTest.cpp QuantizerTest.cpp RandomNetworkTest.cpp RangesTest.cpp
          MixedWidthsTest.cpp
          GradientsTest.cpp TransformerTest.cpp TuningTest.cpp WeightsTest.cpp
  LIBRARIES qc::Quantization qc::Transforms qc::Data qc::Onnx)
target_include_directories(QuantizationTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Quantization)
