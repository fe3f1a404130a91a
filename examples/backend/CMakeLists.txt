cmake_minimum_required(VERSION 3.25)
project(backend LANGUAGES CXX)

if(NOT TARGET qc::qc)
  find_package(qc 0.1 REQUIRED)
endif()
add_executable(example-backend backend.cpp)
target_link_libraries(example-backend PRIVATE qc::qc)
