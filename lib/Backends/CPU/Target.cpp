#include "Target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/ARMTargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <ranges>

namespace qc::cpu {
namespace {

using enum Platform::Architecture;

struct Feature {
  std::string_view name;
  QcFeatureWord word;
  int bit;
  int64_t savedState = 0; // The bits of XCR0 by which the system says that it saves the registers.
};

/// Generated code uses these and no others, so a compiled model can check for exactly what it
/// needs. Newer ones come later.
constexpr std::array usedFeatures = {
    Feature{"ssse3", QcLeaf1Ecx, 9},       Feature{"sse4.1", QcLeaf1Ecx, 19},
    Feature{"sse4.2", QcLeaf1Ecx, 20},     Feature{"avx", QcLeaf1Ecx, 28, 0x6},
    Feature{"fma", QcLeaf1Ecx, 12},        Feature{"avx2", QcLeaf7Ebx, 5},
    Feature{"avxvnni", QcLeaf7Sub1Eax, 4}, Feature{"avx512f", QcLeaf7Ebx, 16, 0xe6},
    Feature{"avx512dq", QcLeaf7Ebx, 17},   Feature{"avx512vl", QcLeaf7Ebx, 31},
    Feature{"avx512bw", QcLeaf7Ebx, 30},   Feature{"avx512vnni", QcLeaf7Ecx, 11},
    Feature{"asimd", QcHwcap, 1},          Feature{"dotprod", QcHwcap, 20},
    Feature{"i8mm", QcHwcap2, 13},         Feature{"neon", QcHwcap, 12},
    Feature{"thumb-mode", QcHwcap, 2},     Feature{"dsp", QcHwcap, 7},
};

constexpr std::array architectureNames = {"x86-64", "AArch64", "Armv7-A", "Cortex-M"};
constexpr std::array someProcessors = {"native, x86-64-v3, skylake, alderlake and znver4",
                                       "cortex-a53, cortex-a76, neoverse-n1 and neoverse-v2",
                                       "cortex-a7, cortex-a9 and cortex-a53",
                                       "cortex-m0, cortex-m4, cortex-m7 and cortex-m33"};

using Features = llvm::StringMap<bool>;

std::optional<Features> x86Features(const std::string &name) {
  if (name == "native")
    return llvm::sys::getHostCPUFeatures();
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None)
    return std::nullopt;
  Features available;
  llvm::SmallVector<llvm::StringRef> listed;
  llvm::X86::getFeaturesForCPU(name, listed);
  for (llvm::StringRef feature : listed) {
    available[feature] = true;
    llvm::X86::updateImpliedFeatures(feature, true, available);
  }
  return available;
}

std::optional<Features> aarch64Features(const std::string &name) {
  std::optional<llvm::AArch64::CpuInfo> processor = llvm::AArch64::parseCpu(name);
  if (!processor)
    return std::nullopt;
  return Features{{"asimd", true},
                  {"dotprod", processor->getImpliedExtensions()[llvm::AArch64::AEK_DOTPROD]},
                  {"i8mm", processor->getImpliedExtensions()[llvm::AArch64::AEK_I8MM]}};
}

llvm::ARM::ProfileKind profileOf(const std::string &processor) {
  return llvm::ARM::parseArchProfile(llvm::ARM::getArchName(llvm::ARM::parseCPUArch(processor)));
}

std::optional<Features> featuresOf(Platform::Architecture architecture, const std::string &name) {
  switch (architecture) {
  case X86:
    return x86Features(name);
  case AArch64:
    return aarch64Features(name);
  case Arm:
    if (profileOf(name) != llvm::ARM::ProfileKind::A)
      return std::nullopt;
    return Features{{"neon", true}};
  case CortexM:
    break;
  }
  if (profileOf(name) != llvm::ARM::ProfileKind::M)
    return std::nullopt;
  uint64_t extensions = llvm::ARM::getDefaultExtensions(name, llvm::ARM::parseCPUArch(name));
  return Features{{"thumb-mode", true}, {"dsp", (extensions & llvm::ARM::AEK_DSP) != 0}};
}

/// A Cortex-M's triple may name its version of the architecture, as in thumbv7em.
std::string basicProcessor(const Platform &platform) {
  if (platform.architecture != CortexM)
    return std::array{"x86-64", "generic", "cortex-a7"}[static_cast<size_t>(platform.architecture)];
  switch (llvm::Triple(platform.triple).getSubArch()) {
  case llvm::Triple::ARMSubArch_v8_1m_mainline:
  case llvm::Triple::ARMSubArch_v7em:
    return "cortex-m4";
  // Its extension for signal processing is optional.
  case llvm::Triple::ARMSubArch_v8m_mainline:
  case llvm::Triple::ARMSubArch_v7m:
    return "cortex-m3";
  case llvm::Triple::NoSubArch:
    return platform.hasFloatRegisters() ? "cortex-m4" : "cortex-m0";
  default:
    return "cortex-m0";
  }
}

bool hasThumb2(const std::string &processor) {
  llvm::ARM::ArchKind version = llvm::ARM::parseCPUArch(processor);
  return version != llvm::ARM::ArchKind::ARMV6M && version != llvm::ARM::ArchKind::ARMV8MBaseline;
}

} // namespace

std::optional<Target> Target::find(const Platform &platform, const std::string &name) {
  std::optional<Features> available = featuresOf(platform.architecture, name);
  if (!available)
    return std::nullopt;
  Target target;
  target.platform_ = platform;
  target.name_ = name == "native" ? llvm::sys::getHostCPUName().str() : name;
  if (platform.architecture == AArch64)
    target.name_ = llvm::AArch64::parseCpu(name)->Name;
  for (const Feature &feature : usedFeatures)
    if (available->lookup(feature.name))
      target.features_.insert(feature.name);
  target.usable_ = target.features_;
  return target;
}

Result<Target> Target::named(const std::string &name) {
  if (llvm::StringRef emulated = name;
      emulated.consume_front("emulate:") && !emulated.contains(':'))
    return QC_TRY(named(emulated.str())).emulatedOn(QC_TRY(named("native")));
  // AArch64's "generic" does not say which architecture is meant.
  for (Platform::Architecture architecture : {X86, AArch64, Arm, CortexM})
    if (auto target = find(Platform::of(architecture), name); target && name != "generic")
      return *target;
  return invalidInput("there is no processor named ", quote(name), "; some are ", someProcessors[0],
                      ", and for Arm cortex-a53, cortex-a76, neoverse-v2, cortex-a7 and cortex-m4");
}

Result<Target> Target::on(const Platform &platform, const std::string &name) {
  std::optional<Target> target = find(platform, name.empty() ? basicProcessor(platform) : name);
  if (target && target->isScalar() && platform.hasFloatRegisters() &&
      (!hasThumb2(target->name_) || llvm::ARM::parseCPUArch(name) == llvm::ARM::ArchKind::ARMV7M))
    return invalidInput("the processor ", quote(target->name_),
                        " has no floating-point unit, which ", platform.triple, " needs");
  if (target)
    return *target;
  if (Result<Target> other = named(name); other && !other->isEmulated())
    return invalidInput("the processor ", quote(name), " needs --target ",
                        other->platform().triple);
  auto row = static_cast<size_t>(platform.architecture);
  return invalidInput("there is no ", architectureNames[row], " processor named ", quote(name),
                      "; some are ", someProcessors[row]);
}

Target Target::emulatedOn(const Target &host) const {
  Target target = host;
  target.features_ = features_;
  std::erase_if(target.usable_, [&](std::string_view feature) { return !has(feature); });
  return target;
}

Target Target::withSmallCode() const {
  Target target = *this;
  target.prefersSmallCode_ = true;
  return target;
}

std::string_view Target::instructions() const {
  for (const Feature &feature : usedFeatures | std::views::reverse)
    if (canUse(feature.name))
      return feature.name == "asimd"        ? "neon"
             : feature.name == "thumb-mode" ? "thumb"
                                            : feature.name;
  return "sse2";
}

std::array<int64_t, QcFeatureWords> Target::requiredFeatures() const {
  std::array<int64_t, QcFeatureWords> words{};
  for (const Feature &feature : usedFeatures)
    if (canUse(feature.name)) {
      words[feature.word] |= int64_t{1} << feature.bit;
      words[QcXcr0] |= feature.savedState;
    }
  return words;
}

std::string Target::llvmTriple() const {
  if (platform_.architecture == Arm)
    return "armv7-unknown-linux-gnueabihf";
  if (platform_.architecture != CortexM)
    return llvm::Triple::normalize(platform_.triple);
  // Later versions run this code too, and their optional units do not keep denormals.
  std::string_view version = !hasThumb2(name_) ? "v6m" : has("dsp") ? "v7em" : "v7m";
  return concat("thumb", version, "-unknown-none-eabi", platform_.hasFloatRegisters() ? "hf" : "");
}

std::string Target::llvmFeatures() const {
  std::vector<std::string_view> names(usable_.begin(), usable_.end());
  std::ranges::replace(names, "asimd", "neon");
  // Without the last, LLVM splits vpdpwssd in two to shorten a latency that a tile of sums hides.
  if (platform_.architecture == X86)
    names.insert(names.end(), {"sse2", "fast-dpwssd"});
  if (canUse("avx512f"))
    names.emplace_back("evex512");
  // The least floating-point unit that any Cortex-M has.
  if (platform_.architecture == CortexM && platform_.hasFloatRegisters())
    names.emplace_back("vfp4d16sp");
  return concat("+", join(names, ",+"));
}

} // namespace qc::cpu
