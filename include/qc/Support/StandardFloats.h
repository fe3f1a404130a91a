// Shields arithmetic from the host's floating-point mode. The runtime uses it too, so it needs no
// library.
#pragma once

#include <stdint.h>

namespace qc {

/// Rounds to nearest and keeps denormals while it lives. A host built with fast math has changed
/// that, which would change results.
class StandardFloats {
public:
  StandardFloats() : saved_(__builtin_ia32_stmxcsr()) { __builtin_ia32_ldmxcsr(standardMode); }
  ~StandardFloats() { __builtin_ia32_ldmxcsr(saved_); }
  StandardFloats(const StandardFloats &) = delete;
  StandardFloats &operator=(const StandardFloats &) = delete;

private:
  static constexpr uint32_t standardMode = 0x1f80;

  uint32_t saved_;
};

} // namespace qc
