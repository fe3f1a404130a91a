# Provides the target qc::LLVM. Link it privately: public headers include nothing of LLVM.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)

add_library(qc::LLVM INTERFACE IMPORTED)
target_include_directories(qc::LLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(qc::LLVM INTERFACE LLVM)
