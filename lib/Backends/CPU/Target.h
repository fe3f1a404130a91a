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
  /// `name` is one of LLVM's processor names, or "native". "emulate:NAME" has the algorithms, tiles
  /// and vector width of NAME, in those of its instructions that this processor has too.
  static Result<Target> named(const std::string &name);

  /// By LLVM's name for the feature.
  bool has(std::string_view feature) const { return features_.contains(feature); }
  /// Whether code may use it, which differs from has() only in an emulation.
  bool canUse(std::string_view feature) const { return usable_.contains(feature); }
  bool isEmulated() const { return usable_ != features_; }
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
  std::set<std::string_view> usable_;
};

} // namespace qc::cpu
