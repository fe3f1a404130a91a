// Input past these limits is refused before anything is allocated for it.
#pragma once

#include <cstdint>

namespace qc::limits {

inline constexpr int maxRank = 12;
inline constexpr int64_t maxTensorElements = int64_t{1} << 32;
inline constexpr int64_t maxImagePixels = int64_t{1} << 28;
inline constexpr int maxThreads = 256;

} // namespace qc::limits
