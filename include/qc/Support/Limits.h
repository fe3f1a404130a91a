// Input past these limits is refused before anything is allocated for it (docs/limits.md).
#pragma once

#include <cstdint>

namespace qc::limits {

inline constexpr int maxRank = 12;
inline constexpr int64_t maxTensorElements = int64_t{1} << 32;
inline constexpr int64_t maxImagePixels = int64_t{1} << 28;
inline constexpr int maxThreads = 256;

/// Of a model's subgraphs and calls of functions, one within another. Protobuf parses no deeper.
inline constexpr int maxNesting = 30;
/// Functions that call each other can stand for any number of nodes.
inline constexpr int64_t maxInlinedNodes = 2'000'000;
inline constexpr int maxYamlNesting = 16;

/// What is stored may grow by this factor, as it is inflated, folded or has its aliases replaced.
inline constexpr int64_t maxExpansion = 100;
/// Zeros shrink by far more, so an array or a model's constants may always grow to this size.
inline constexpr int64_t freeExpandedBytes = int64_t{1} << 32;

/// Whether `stored` bytes may become `expanded` bytes.
constexpr bool mayExpand(int64_t stored, int64_t expanded) {
  return expanded <= freeExpandedBytes || expanded / maxExpansion <= stored;
}

} // namespace qc::limits
