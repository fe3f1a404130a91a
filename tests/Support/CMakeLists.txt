qc_test(Support SOURCES FilesTest.cpp)
