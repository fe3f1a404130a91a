// What the fuzz targets ask of qc, beyond what the sanitizers see.
#pragma once

#include "qc/Support/Error.h"

#include <cstdio>
#include <cstdlib>

namespace qc::fuzz {

/// libFuzzer keeps the input that got here.
[[noreturn]] inline void report(const std::string &finding) {
  std::fprintf(stderr, "FINDING: %s\n", finding.c_str());
  std::abort();
}

/// Whether there is a value. Any input may be refused, but in one line and not as qc's own fault.
template <typename T>
bool isAccepted(const Result<T> &result) {
  if (result)
    return true;
  const auto &[kind, message] = result.error();
  if (kind == ErrorKind::Internal || message.empty() ||
      message.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos)
    report("a bad refusal: " + message);
  return false;
}

/// For a step that must not fail once the input has been accepted.
template <typename T>
T must(Result<T> result, std::string_view step) {
  if (!result)
    report(result.error().within(step).message);
  return std::move(result).take();
}

inline std::string_view textOf(const uint8_t *data, size_t size) {
  return {reinterpret_cast<const char *>(data), size};
}

} // namespace qc::fuzz
