find_package(Threads REQUIRED)
qc_library(Runtime SOURCES Runtime.cpp PUBLIC Threads::Threads)

# The same source as bitcode, to be linked into each compiled model.
find_program(QC_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
set(bitcode ${CMAKE_CURRENT_BINARY_DIR}/Runtime.bc)
add_custom_command(
  OUTPUT ${bitcode}
  COMMAND ${QC_CLANG} -std=c++20 -O2 -fPIC -fno-exceptions -fno-rtti -fno-threadsafe-statics
          -I${PROJECT_SOURCE_DIR}/include -MD -MF ${bitcode}.d
          -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/Runtime.cpp -o ${bitcode}
  DEPENDS Runtime.cpp
  DEPFILE ${bitcode}.d
  VERBATIM)
qc_library(RuntimeBitcode SOURCES Bitcode.cpp ${bitcode})
set_source_files_properties(Bitcode.cpp PROPERTIES OBJECT_DEPENDS ${bitcode}
                            COMPILE_DEFINITIONS QC_RUNTIME_BITCODE="${bitcode}")
