// The processor that code is generated for.
#pragma once

#include "Platform.h"
#include "qc/Runtime/Runtime.h"

#include <array>
#include <set>

namespace qc::cpu {

class Target {
public:
  /// `name` is one of LLVM's names for an x86-64, AArch64, Armv7-A or Cortex-M processor, or
  /// "native". "emulate:NAME" is NAME.emulatedOn(native).
  static Result<Target> named(const std::string &name);
  /// With no name, the most basic processor of the platform.
  static Result<Target> on(const Platform &platform, const std::string &name = {});

  /// The algorithms, tiles and vector width of this target, and so its packed weights, in those of
  /// its instructions that `host` has too.
  Target emulatedOn(const Target &host) const;

  /// The same target, for code that need not be fast.
  Target withSmallCode() const;
  bool prefersSmallCode() const { return prefersSmallCode_ || isScalar(); }

  const Platform &platform() const { return platform_; }
  /// By LLVM's name for the feature. AArch64's NEON is "asimd", as Linux calls it.
  bool has(std::string_view feature) const { return features_.contains(feature); }
  /// Whether code may use it, which differs from has() only in an emulation.
  bool canUse(std::string_view feature) const { return usable_.contains(feature); }
  bool isEmulated() const { return usable_ != features_; }
  bool hasNeon() const { return has("asimd") || has("neon"); }
  /// With no vector unit, a few general registers stand for each vector.
  bool isScalar() const { return has("thumb-mode"); }
  bool hasFma() const { return has("fma") || has("asimd"); }
  bool canUseFma() const { return canUse("fma") || canUse("asimd"); }
  int vectorBits() const { return has("avx512bw") ? 512 : has("avx2") ? 256 : 128; }
  /// How many 32-bit values a register holds.
  int lanes() const { return vectorBits() / 32; }
  int vectorRegisters() const { return isScalar() ? 3 : has("avx512bw") || has("asimd") ? 32 : 16; }
  /// The processor whose timings LLVM schedules for.
  const std::string &tunedFor() const { return name_; }

  /// The newest extension that code may use, such as "avx2".
  std::string_view instructions() const;
  /// Of two targets that a processor can run, the one with more is the faster.
  size_t featureCount() const { return usable_.size(); }
  std::array<int64_t, QcFeatureWords> requiredFeatures() const;
  std::string llvmTriple() const;
  std::string llvmFeatures() const;

private:
  static std::optional<Target> find(const Platform &platform, const std::string &name);

  Platform platform_;
  std::string name_;
  std::set<std::string_view> features_;
  std::set<std::string_view> usable_;
  bool prefersSmallCode_ = false;
};

} // namespace qc::cpu
