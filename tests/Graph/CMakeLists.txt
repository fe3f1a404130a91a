qc_test(Graph SOURCES GraphTest.cpp OperatorsPageTest.cpp PrinterTest.cpp RewriterTest.cpp
        VerifierTest.cpp)
set_source_files_properties(OperatorsPageTest.cpp PROPERTIES
  COMPILE_DEFINITIONS QC_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
