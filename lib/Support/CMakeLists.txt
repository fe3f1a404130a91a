qc_library(Support SOURCES Text.cpp)
