// The processor that code is generated for.
#pragma once

#include "qc/Runtime/Runtime.h"
#include "qc/Support/Error.h"

#include <array>
#include <memory>
#include <set>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace qc::cpu {

class Target {
public:
  /// `name` is one of LLVM's processor names, or "native".
  static Result<Target> named(const std::string &name);

  /// By LLVM's name for the feature.
  bool has(std::string_view feature) const { return features_.contains(feature); }
  int vectorBits() const { return has("avx512bw") ? 512 : has("avx2") ? 256 : 128; }
  /// How many 32-bit values a register holds.
  int lanes() const { return vectorBits() / 32; }
  int vectorRegisters() const { return has("avx512bw") ? 32 : 16; }
  /// The processor whose timings LLVM schedules for.
  const std::string &tunedFor() const { return name_; }

  std::array<int64_t, QcFeatureWords> requiredFeatures() const;
  std::unique_ptr<llvm::TargetMachine> createMachine() const;

private:
  std::string name_;
  std::set<std::string_view> features_;
};

} // namespace qc::cpu
