// Everything in the runtime that depends on the instruction set.
#pragma once

#include "qc/Runtime/Runtime.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace qc::runtime {

constexpr int64_t cacheLine = 64;

#ifdef __x86_64__

inline void relax() { __builtin_ia32_pause(); }

inline void readFeatures(uint32_t *words) {
  constexpr uint32_t systemSavesVectors = 1U << 27;
  uint32_t a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &a, &b, &words[QcLeaf1Ecx], &d);
  __get_cpuid_count(7, 0, &a, &words[QcLeaf7Ebx], &words[QcLeaf7Ecx], &d);
  __get_cpuid_count(7, 1, &words[QcLeaf7Sub1Eax], &b, &c, &d);
  if ((words[QcLeaf1Ecx] & systemSavesVectors) != 0)
    __asm__ volatile("xgetbv" : "=a"(words[QcXcr0]), "=d"(d) : "c"(0));
}

#else
#error "The CPU backend runs on x86-64 only."
#endif

} // namespace qc::runtime
