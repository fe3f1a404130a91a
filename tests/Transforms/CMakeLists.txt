qc_test(Transforms SOURCES FoldQuantizationTest.cpp PrepareTest.cpp LIBRARIES qc::Transforms)
