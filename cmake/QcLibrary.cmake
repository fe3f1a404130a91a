# qc_library(Name SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the static library qc::Name.
# One target per folder lets the linker keep the dependencies between folders one-way.
function(qc_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(qc${name} STATIC ${arg_SOURCES})
  add_library(qc::${name} ALIAS qc${name})
  target_include_directories(qc${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                       PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_features(qc${name} PUBLIC cxx_std_20)
  target_link_libraries(qc${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # Those of lib/ make up libqc.
  string(FIND ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib/ position)
  if(position EQUAL 0)
    set_property(GLOBAL APPEND PROPERTY QC_PARTS qc${name})
  endif()
endfunction()
