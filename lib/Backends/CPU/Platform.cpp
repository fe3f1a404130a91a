#include "Platform.h"

#include <llvm/TargetParser/ARMTargetParser.h>
#include <llvm/TargetParser/Triple.h>

namespace qc::cpu {
namespace {

using enum Platform::Architecture;
using llvm::Triple;

std::optional<Platform::Architecture> architectureOf(const Triple &triple) {
  if (triple.getArch() == Triple::x86_64)
    return X86;
  if (triple.getArch() == Triple::aarch64)
    return AArch64;
  if (triple.getArch() != Triple::arm && triple.getArch() != Triple::thumb)
    return std::nullopt;
  llvm::StringRef name = triple.getArchName();
  llvm::ARM::ProfileKind profile = llvm::ARM::parseArchProfile(name);
  bool isUnspecified = name == "arm" || name == "thumb";
  if (profile == llvm::ARM::ProfileKind::M || (isUnspecified && !triple.isOSLinux()))
    return CortexM;
  if (profile == llvm::ARM::ProfileKind::A || isUnspecified)
    return Arm;
  return std::nullopt;
}

} // namespace

Platform Platform::of(Architecture architecture) {
  constexpr std::array triples = {"x86_64-linux-gnu", "aarch64-linux-gnu", "arm-linux-gnueabihf",
                                  "arm-none-eabi"};
  return {architecture, architecture == CortexM ? System::None : System::Linux,
          triples[static_cast<size_t>(architecture)]};
}

Result<Platform> Platform::named(const std::string &triple) {
  Triple parsed(Triple::normalize(triple));
  Triple::EnvironmentType environment = parsed.getEnvironment();
  std::optional<Architecture> architecture = architectureOf(parsed);
  bool is64Bit = architecture == X86 || architecture == AArch64;
  if (architecture == CortexM && parsed.isOSUnknown() &&
      (environment == Triple::EABI || environment == Triple::EABIHF))
    return Platform{
        CortexM, System::None,
        concat(parsed.getArchName().str(), "-none-", parsed.getEnvironmentName().str())};
  if (is64Bit && parsed.isOSLinux() && parsed.isAndroid())
    return Platform{*architecture, System::Android,
                    concat(architecture == X86 ? "x86_64" : "aarch64", "-linux-android")};
  if (parsed.isOSLinux() && (is64Bit ? !parsed.hasEnvironment() || environment == Triple::GNU
                                     : architecture == Arm && environment == Triple::GNUEABIHF))
    return of(*architecture);
  return unsupported("there is no target ", quote(triple),
                     "; the targets are x86_64-linux-gnu, aarch64-linux-gnu, arm-linux-gnueabihf, "
                     "aarch64-linux-android, x86_64-linux-android, and for Cortex-M arm-none-eabi "
                     "and arm-none-eabihf");
}

} // namespace qc::cpu
