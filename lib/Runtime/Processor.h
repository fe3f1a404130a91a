// Everything in the runtime that depends on the instruction set.
#pragma once

#include "qc/Runtime/Runtime.h"

#ifdef __x86_64__
#include "qc/Support/StandardFloats.h"

#include <cpuid.h>
#elif __STDC_HOSTED__
#include <sys/auxv.h>
#endif

namespace qc::runtime {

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

/// Asking the processor traps in a virtual machine, so the answers are kept. Threads that ask at
/// the same time store the same ones.
inline uint32_t featureWord(int word) {
  static uint32_t known[QcFeatureWords];
  static bool isKnown;
  if (!__atomic_load_n(&isKnown, __ATOMIC_ACQUIRE)) {
    uint32_t words[QcFeatureWords] = {};
    readFeatures(words);
    for (int i = 0; i < QcFeatureWords; ++i)
      __atomic_store_n(&known[i], words[i], __ATOMIC_RELAXED);
    __atomic_store_n(&isKnown, true, __ATOMIC_RELEASE);
  }
  return __atomic_load_n(&known[word], __ATOMIC_RELAXED);
}

#else

/// Most cores take `yield` as no instruction at all. This one waits about as long as x86's pause.
inline void relax() { __asm__ volatile("isb"); }

#if __STDC_HOSTED__
inline uint32_t featureWord(int word) {
  return word == QcHwcap ? getauxval(AT_HWCAP) : word == QcHwcap2 ? getauxval(AT_HWCAP2) : 0;
}
#else
/// A Cortex-M tells its features only to privileged code, and firmware is built for one chip.
inline uint32_t featureWord(int) { return UINT32_MAX; }
#endif

#ifdef __aarch64__
inline uint64_t floatMode() { return __builtin_arm_rsr64("fpcr"); }
inline void setFloatMode(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
#elif defined(__ARM_FP)
/// The register's other bits are flags.
constexpr uint32_t modeBits = 0x07ff9f00;
inline uint64_t floatMode() { return __builtin_arm_get_fpscr() & modeBits; }
inline void setFloatMode(uint64_t mode) {
  __builtin_arm_set_fpscr((__builtin_arm_get_fpscr() & ~modeBits) | mode);
}
#else
inline uint64_t floatMode() { return 0; }
inline void setFloatMode(uint64_t) {}
#endif

/// As qc::StandardFloats does for x86: rounds to nearest and keeps denormals while it lives.
class StandardFloats {
public:
  StandardFloats() : saved_(floatMode()) { change(saved_, standardMode); }
  ~StandardFloats() { change(standardMode, saved_); }
  StandardFloats(const StandardFloats &) = delete;
  StandardFloats &operator=(const StandardFloats &) = delete;

private:
  static constexpr uint64_t standardMode = 0;

  /// Writing the register drains the pipeline.
  static void change(uint64_t from, uint64_t to) {
    if (from != to)
      setFloatMode(to);
  }

  uint64_t saved_;
};

#endif

} // namespace qc::runtime
