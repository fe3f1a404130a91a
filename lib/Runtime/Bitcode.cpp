#include "qc/Runtime/Bitcode.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "qcBitcodeBegin: .incbin \"" QC_RUNTIME_BITCODE "\"\n"
    "qcBitcodeEnd:\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char qcBitcodeBegin[], qcBitcodeEnd[];

std::string_view qc::runtimeBitcode() { return {qcBitcodeBegin, qcBitcodeEnd}; }
