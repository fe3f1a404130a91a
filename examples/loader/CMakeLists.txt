cmake_minimum_required(VERSION 3.25)
project(loader LANGUAGES CXX)

if(NOT TARGET qc::qc)
  find_package(qc 0.1 REQUIRED)
endif()
add_executable(example-loader loader.cpp)
target_link_libraries(example-loader PRIVATE qc::qc)
