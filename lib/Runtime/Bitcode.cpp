#include "qc/Runtime/Bitcode.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "qcX86Begin: .incbin \"" QC_X86_BITCODE "\"\n"
    "qcX86End:\n"
    ".balign 16\n"
    "qcArmBegin: .incbin \"" QC_ARM_BITCODE "\"\n"
    "qcArmEnd:\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char qcX86Begin[], qcX86End[], qcArmBegin[],
    qcArmEnd[];

std::string_view qc::x86RuntimeBitcode() { return {qcX86Begin, qcX86End}; }
std::string_view qc::armRuntimeBitcode() { return {qcArmBegin, qcArmEnd}; }
