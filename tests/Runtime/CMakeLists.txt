qc_test(Runtime ALONE SOURCES RuntimeTest.cpp LIBRARIES qc::Runtime)
