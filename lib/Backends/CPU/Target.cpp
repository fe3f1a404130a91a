#include "Target.h"

#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <mutex>

namespace qc::cpu {
namespace {

constexpr const char *triple = "x86_64-unknown-linux-gnu";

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
};

} // namespace

Result<Target> Target::named(const std::string &name) {
  if (llvm::StringRef emulated = name;
      emulated.consume_front("emulate:") && !emulated.contains(':')) {
    Target target = QC_TRY(named(emulated.str()));
    Target host = QC_TRY(named("native"));
    std::erase_if(target.usable_, [&](std::string_view feature) { return !host.has(feature); });
    return target;
  }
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
    return invalidInput("there is no x86-64 processor named ", quote(name),
                        "; some are native, x86-64-v3, skylake, alderlake and znver4");
  }
  for (const Feature &feature : usedFeatures)
    if (available.lookup(feature.name))
      target.features_.insert(feature.name);
  target.usable_ = target.features_;
  return target;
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

std::unique_ptr<llvm::TargetMachine> Target::createMachine() const {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
  });
  std::string features = canUse("avx512f") ? "+sse2,+evex512" : "+sse2";
  for (std::string_view feature : usable_)
    features += concat(",+", feature);
  // Otherwise LLVM splits vpdpwssd in two to shorten a latency that a tile of sums hides anyway.
  features += ",+fast-dpwssd";
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string unused;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, "x86-64", features, options, llvm::Reloc::PIC_));
}

} // namespace qc::cpu
