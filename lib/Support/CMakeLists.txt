qc_library(Support SOURCES Files.cpp Text.cpp)
