qc_test(Data SOURCES LabelsTest.cpp SamplesTest.cpp LIBRARIES qc::Data)
