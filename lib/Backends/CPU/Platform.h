// An architecture and the system that runs on it.
#pragma once

#include "qc/Support/Error.h"

namespace qc::cpu {

struct Platform {
  enum class Architecture { X86, AArch64, Arm, CortexM };
  enum class System { Linux, Android, None };

  /// Takes any spelling of a supported triple.
  static Result<Platform> named(const std::string &triple);
  /// The usual one: Linux, or for Cortex-M no system and no use of the floating-point unit.
  static Platform of(Architecture architecture);

  int pointerBytes() const {
    return architecture == Architecture::X86 || architecture == Architecture::AArch64 ? 8 : 4;
  }

  /// Of a Cortex-M: whether code may use a floating-point unit.
  bool hasFloatRegisters() const { return triple.ends_with("hf"); }

  Architecture architecture;
  System system;
  /// For Linux, as Debian spells it in the names of folders.
  std::string triple;
};

} // namespace qc::cpu
