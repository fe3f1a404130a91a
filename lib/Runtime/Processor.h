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

constexpr uint32_t standardFloatControl = 0x1f80;
inline uint64_t floatControl() { return __builtin_ia32_stmxcsr(); }
inline void setFloatControl(uint64_t control) { __builtin_ia32_ldmxcsr(control); }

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

/// Rounds to nearest and keeps denormals while it lives. A host built with fast math has changed
/// both, which would change results.
class StandardFloats {
public:
  StandardFloats() : saved_(floatControl()) { setFloatControl(standardFloatControl); }
  ~StandardFloats() { setFloatControl(saved_); }
  StandardFloats(const StandardFloats &) = delete;
  StandardFloats &operator=(const StandardFloats &) = delete;

private:
  uint64_t saved_;
};

} // namespace qc::runtime
