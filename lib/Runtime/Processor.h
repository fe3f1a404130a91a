// Everything in the runtime that depends on the instruction set.
#pragma once

#include "qc/Runtime/Runtime.h"

#ifdef __x86_64__
#include "qc/Support/StandardFloats.h"

#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace qc::runtime {

constexpr int64_t cacheLine = 64;

#ifdef __x86_64__

using qc::StandardFloats;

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

#elif defined(__aarch64__)

/// Most cores take `yield` as no instruction at all. This one waits about as long as x86's pause.
inline void relax() { __asm__ volatile("isb"); }

inline void readFeatures(uint32_t *words) {
  words[QcHwcap] = static_cast<uint32_t>(getauxval(AT_HWCAP));
  words[QcHwcap2] = static_cast<uint32_t>(getauxval(AT_HWCAP2));
}

/// As qc::StandardFloats does for x86: rounds to nearest and keeps denormals while it lives.
class StandardFloats {
public:
  StandardFloats() : saved_(__builtin_arm_rsr64("fpcr")) { change(saved_, standardMode); }
  ~StandardFloats() { change(standardMode, saved_); }
  StandardFloats(const StandardFloats &) = delete;
  StandardFloats &operator=(const StandardFloats &) = delete;

private:
  static constexpr uint64_t standardMode = 0;

  /// Writing the register drains the pipeline.
  static void change(uint64_t from, uint64_t to) {
    if (from != to)
      __builtin_arm_wsr64("fpcr", to);
  }

  uint64_t saved_;
};

#else
#error "The runtime is for x86-64 and AArch64 only."
#endif

} // namespace qc::runtime
