// Marks a hot loop's function to be compiled for AVX2 as well, and chosen when the program loads.
#pragma once

// Both versions do the same arithmetic in the same order, so results do not depend on the host.
#ifdef __x86_64__
#define QC_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define QC_VECTORIZED
#endif
