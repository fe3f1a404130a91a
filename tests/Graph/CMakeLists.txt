qc_test(Graph SOURCES GraphTest.cpp PrinterTest.cpp RewriterTest.cpp VerifierTest.cpp)
