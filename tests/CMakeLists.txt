find_package(GTest REQUIRED)
include(GoogleTest)

qc_library(Testing SOURCES Testing/Testing.cpp PUBLIC qc::Backends GTest::gmock)
target_include_directories(qcTesting PUBLIC Testing)

add_custom_target(test-programs)

# qc_test(Name SOURCES ... LIBRARIES ...) makes the GoogleTest program NameTests. With ALONE it does
# without qc::Testing, which needs most of qc.
function(qc_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ALONE" "" "SOURCES;LIBRARIES")
  add_executable(${name}Tests ${arg_SOURCES})
  set_target_properties(${name}Tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Test bodies are not hot, and optimizing GoogleTest's macros triples their build time.
  target_compile_options(${name}Tests PRIVATE -O0)
  target_link_libraries(${name}Tests PRIVATE GTest::gtest_main ${arg_LIBRARIES})
  if(NOT arg_ALONE)
    target_link_libraries(${name}Tests PRIVATE qc::Testing)
  endif()
  add_dependencies(test-programs ${name}Tests)
  gtest_discover_tests(${name}Tests DISCOVERY_MODE PRE_TEST)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
