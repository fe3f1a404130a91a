// A unit is up to 16 aligned bytes that a shader loads or stores at once, as words of 32 bits.
#pragma once

#include "qc/Support/Text.h"

#include <vector>

namespace qc::vulkan {

inline constexpr int64_t wordBytes = 4;

using Words = std::vector<std::string>;

/// The type of a variable that holds the unit.
inline std::string typeOfUnit(int64_t bytes) {
  return bytes <= wordBytes ? "uint" : concat("uvec", bytes / wordBytes);
}

/// Its type in memory.
inline std::string storedTypeOfUnit(int64_t bytes) {
  return bytes < wordBytes ? concat("uint", 8 * bytes, "_t") : typeOfUnit(bytes);
}

inline std::string wordOfUnit(const std::string &unit, int64_t bytes, int64_t word) {
  return bytes <= wordBytes ? unit : concat(unit, "[", word, "]");
}

/// Puts a unit after the `offset` bytes that `words` holds so far.
inline void appendUnit(Words &words, const std::string &unit, int64_t bytes, int64_t offset = 0) {
  if (int64_t start = offset % wordBytes; start > 0)
    words.back() =
        concat("bitfieldInsert(", words.back(), ", ", unit, ", ", 8 * start, ", ", 8 * bytes, ")");
  else
    for (int64_t word = 0; word * wordBytes < bytes; ++word)
      words.push_back(wordOfUnit(unit, bytes, word));
}

} // namespace qc::vulkan
