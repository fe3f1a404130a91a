qc_test(Tensor SOURCES CodesTest.cpp DimTest.cpp TensorTest.cpp)
