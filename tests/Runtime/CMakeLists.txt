qc_test(Runtime SOURCES RuntimeTest.cpp LIBRARIES qc::Runtime)
