#include "Target.h"

#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <mutex>

namespace qc::cpu {
namespace {

constexpr const char *x86Triple = "x86_64-linux-gnu";
constexpr const char *armTriple = "aarch64-linux-gnu";

struct Feature {
  std::string_view name;
  QcFeatureWord word;
  int bit;
  int64_t savedState = 0; // The bits of XCR0 by which the system says that it saves the registers.
};

/// Generated code uses these and no others, so a compiled model can check for exactly what it
/// needs.
constexpr std::array usedFeatures = {
    Feature{"ssse3", QcLeaf1Ecx, 9},       Feature{"sse4.1", QcLeaf1Ecx, 19},
    Feature{"sse4.2", QcLeaf1Ecx, 20},     Feature{"avx", QcLeaf1Ecx, 28, 0x6},
    Feature{"fma", QcLeaf1Ecx, 12},        Feature{"avx2", QcLeaf7Ebx, 5},
    Feature{"avxvnni", QcLeaf7Sub1Eax, 4}, Feature{"avx512f", QcLeaf7Ebx, 16, 0xe6},
    Feature{"avx512dq", QcLeaf7Ebx, 17},   Feature{"avx512bw", QcLeaf7Ebx, 30},
    Feature{"avx512vl", QcLeaf7Ebx, 31},   Feature{"avx512vnni", QcLeaf7Ecx, 11},
    Feature{"neon", QcHwcap, 1},           Feature{"dotprod", QcHwcap, 20},
    Feature{"i8mm", QcHwcap2, 13},
};

constexpr const char *someX86 = "native, x86-64-v3, skylake, alderlake and znver4";
constexpr const char *someArm = "cortex-a53, cortex-a76, neoverse-n1 and neoverse-v2";

void initializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
  });
}

} // namespace

std::optional<Target> Target::x86Named(const std::string &name) {
  llvm::StringMap<bool> available;
  Target target;
  if (name == "native") {
    target.name_ = llvm::sys::getHostCPUName();
    available = llvm::sys::getHostCPUFeatures();
  } else if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) != llvm::X86::CK_None) {
    target.name_ = name;
    llvm::SmallVector<llvm::StringRef> listed;
    llvm::X86::getFeaturesForCPU(name, listed);
    for (llvm::StringRef feature : listed) {
      available[feature] = true;
      llvm::X86::updateImpliedFeatures(feature, true, available);
    }
  } else {
    return std::nullopt;
  }
  for (const Feature &feature : usedFeatures)
    if (available.lookup(feature.name))
      target.features_.insert(feature.name);
  target.usable_ = target.features_;
  return target;
}

std::optional<Target> Target::armNamed(const std::string &name) {
  std::optional<llvm::AArch64::CpuInfo> processor = llvm::AArch64::parseCpu(name);
  if (!processor)
    return std::nullopt;
  Target target;
  target.name_ = processor->Name;
  target.features_ = {"neon"};
  if (processor->getImpliedExtensions()[llvm::AArch64::AEK_DOTPROD])
    target.features_.insert("dotprod");
  if (processor->getImpliedExtensions()[llvm::AArch64::AEK_I8MM])
    target.features_.insert("i8mm");
  target.usable_ = target.features_;
  return target;
}

Result<Target> Target::named(const std::string &name) {
  if (llvm::StringRef emulated = name;
      emulated.consume_front("emulate:") && !emulated.contains(':')) {
    Target target = QC_TRY(named(emulated.str()));
    Target host = QC_TRY(named("native"));
    if (target.isArm())
      target.name_ = host.name_;
    std::erase_if(target.usable_, [&](std::string_view feature) { return !host.has(feature); });
    return target;
  }
  // AArch64's "generic" does not say which architecture is meant.
  for (std::optional<Target> target : {x86Named(name), armNamed(name)})
    if (target && name != "generic")
      return *target;
  return invalidInput("there is no processor named ", quote(name), "; some are ", someX86,
                      ", and for AArch64 ", someArm);
}

Result<Target> Target::forTriple(const std::string &triple, const std::string &name) {
  llvm::Triple parsed(llvm::Triple::normalize(triple));
  bool isArm = parsed.getArch() == llvm::Triple::aarch64;
  if (!(isArm || parsed.getArch() == llvm::Triple::x86_64) || !parsed.isOSLinux() ||
      (parsed.hasEnvironment() && parsed.getEnvironment() != llvm::Triple::GNU))
    return unsupported("there is no target ", quote(triple), "; the targets are ", x86Triple,
                       " and ", armTriple);
  if (name.empty())
    return isArm ? *armNamed("generic") : named("native");
  if (std::optional<Target> arm = armNamed(name); arm && isArm)
    return *arm;
  Result<Target> target = named(name);
  if (!target)
    return invalidInput("there is no ", isArm ? "AArch64" : "x86-64", " processor named ",
                        quote(name), "; some are ", isArm ? someArm : someX86);
  if (target->isArm() != isArm)
    return invalidInput("the processor ", quote(name), " needs --target ", target->triple());
  return target;
}

std::string Target::triple() const { return isArm() ? armTriple : x86Triple; }

std::string Target::baselineFeatures() const { return isArm() ? "+neon" : "+sse2"; }

std::array<int64_t, QcFeatureWords> Target::requiredFeatures() const {
  std::array<int64_t, QcFeatureWords> words{};
  for (const Feature &feature : usedFeatures)
    if (canUse(feature.name)) {
      words[feature.word] |= int64_t{1} << feature.bit;
      words[QcXcr0] |= feature.savedState;
    }
  return words;
}

std::unique_ptr<llvm::TargetMachine> Target::createMachine() const {
  initializeLlvm();
  std::string features = baselineFeatures() + (canUse("avx512f") ? ",+evex512" : "");
  for (std::string_view feature : usable_)
    features += concat(",+", feature);
  // Otherwise LLVM splits vpdpwssd in two to shorten a latency that a tile of sums hides anyway.
  if (!isArm())
    features += ",+fast-dpwssd";
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string full = llvm::Triple::normalize(triple());
  std::string unused;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(full, unused)
          ->createTargetMachine(full, isArm() ? "generic" : "x86-64", features, options,
                                llvm::Reloc::PIC_));
}

} // namespace qc::cpu
