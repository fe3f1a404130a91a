qc_test(Quantization
  SOURCES ProfileTest.cpp QuantizerTest.cpp RandomNetworkTest.cpp RangesTest.cpp
  LIBRARIES qc::Quantization qc::Transforms qc::Data qc::Onnx)
