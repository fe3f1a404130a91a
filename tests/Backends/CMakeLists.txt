find_package(SPIRV-Tools REQUIRED CONFIG)

set(oracles Oracles.cpp Trial.cpp)
qc_test(Backends SOURCES ${oracles} ControlCases.cpp MatrixProductTest.cpp RangesTest.cpp
        DifferentialTest.cpp ElementwiseCases.cpp FusionTest.cpp IndexingCases.cpp InstructionsTest.cpp
        IntegerProductTest.cpp LayerCases.cpp MovementCases.cpp OpTableTest.cpp QuantizedOpsTest.cpp
        ConcurrentRunsTest.cpp CpuPassesTest.cpp FastProductTest.cpp ProductCostsTest.cpp WinogradTest.cpp
        RandomGraph.cpp ReproducibilityTest.cpp RunnerTest.cpp TransformerCases.cpp
        VulkanArithmeticTest.cpp VulkanShadersTest.cpp
        LIBRARIES SPIRV-Tools-static)
# Their naive loops visit hundreds of millions of elements.
set_source_files_properties(${oracles} PROPERTIES COMPILE_OPTIONS -O2)
