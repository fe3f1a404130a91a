qc_test(Kernel SOURCES PassesTest.cpp)
