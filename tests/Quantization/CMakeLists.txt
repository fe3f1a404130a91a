qc_test(Quantization
  SOURCES BodiesTest.cpp MergeTest.cpp ProfileTest.cpp QuantizerTest.cpp RandomNetworkTest.cpp RangesTest.cpp
          MixedWidthsTest.cpp
          TransformerTest.cpp
  LIBRARIES qc::Quantization qc::Transforms qc::Data qc::Onnx)
