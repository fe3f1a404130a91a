qc_test(Transforms
  SOURCES FoldQuantizationTest.cpp LayersTest.cpp PrepareTest.cpp SpellingsTest.cpp
  LIBRARIES qc::Transforms qc::Onnx)
set_source_files_properties(SpellingsTest.cpp PROPERTIES
  COMPILE_DEFINITIONS QC_SPELLINGS="${CMAKE_CURRENT_SOURCE_DIR}/spellings")
