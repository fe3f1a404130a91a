// The processor that code is generated for.
#pragma once

#include "qc/Runtime/Runtime.h"
#include "qc/Support/Error.h"

#include <array>
#include <memory>
#include <optional>
#include <set>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace qc::cpu {

class Target {
public:
  /// `name` is one of LLVM's names for an x86-64 or AArch64 processor, or "native". "emulate:NAME"
  /// has the algorithms, tiles and vector width of NAME, in those of its instructions that this
  /// processor has too.
  static Result<Target> named(const std::string &name);
  /// A processor of that system. With no name it is this one, or else the most basic.
  static Result<Target> forTriple(const std::string &triple, const std::string &name);

  /// By LLVM's name for the feature.
  bool has(std::string_view feature) const { return features_.contains(feature); }
  /// Whether code may use it, which differs from has() only in an emulation.
  bool canUse(std::string_view feature) const { return usable_.contains(feature); }
  bool isEmulated() const { return usable_ != features_; }
  /// Whether the code is for AArch64, which an emulation's never is.
  bool isArm() const { return canUse("neon"); }
  bool hasFma() const { return has("fma") || has("neon"); }
  int vectorBits() const { return has("avx512bw") ? 512 : has("avx2") ? 256 : 128; }
  /// How many 32-bit values a register holds.
  int lanes() const { return vectorBits() / 32; }
  int vectorRegisters() const { return has("avx512bw") || has("neon") ? 32 : 16; }
  /// The processor whose timings LLVM schedules for.
  const std::string &tunedFor() const { return name_; }

  /// As Debian spells it in the names of folders.
  std::string triple() const;
  /// In LLVM's notation, what every processor of the triple has.
  std::string baselineFeatures() const;
  std::array<int64_t, QcFeatureWords> requiredFeatures() const;
  std::unique_ptr<llvm::TargetMachine> createMachine() const;

private:
  static std::optional<Target> x86Named(const std::string &name);
  static std::optional<Target> armNamed(const std::string &name);

  std::string name_;
  std::set<std::string_view> features_;
  std::set<std::string_view> usable_;
};

} // namespace qc::cpu
