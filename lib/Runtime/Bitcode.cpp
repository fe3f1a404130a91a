#include "qc/Runtime/Bitcode.h"

#define QC_EMBED(name)                                                                             \
  asm(".pushsection .rodata\n"                                                                     \
      ".balign 16\n" #name "Begin: .incbin \"" QC_BITCODE_FOLDER "/" #name ".bc\"\n" #name         \
      "End:\n"                                                                                     \
      ".popsection\n");                                                                            \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[], name##End[];          \
  std::string_view qc::bitcode::name() { return {name##Begin, name##End}; }

QC_EMBED(x86)
QC_EMBED(aarch64)
QC_EMBED(arm)
QC_EMBED(cortexM)
QC_EMBED(cortexMF)
