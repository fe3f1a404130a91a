#include "MachineCode.h"

#include "ExactFloats.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/Scalarizer.h>

#include <mutex>

namespace qc::cpu {
namespace {

/// The emitters have vectorized and unrolled already, so only clean-up is left.
constexpr const char *pipeline = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                                 "loop-mssa(licm),early-cse),globaldce";

using enum Platform::Architecture;

void initializeLlvm() {
  for (auto initialize :
       {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
        LLVMInitializeX86AsmPrinter, LLVMInitializeX86AsmParser, LLVMInitializeAArch64TargetInfo,
        LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter,
        LLVMInitializeAArch64AsmParser, LLVMInitializeARMTargetInfo, LLVMInitializeARMTarget,
        LLVMInitializeARMTargetMC, LLVMInitializeARMAsmPrinter, LLVMInitializeARMAsmParser})
    initialize();
}

std::unique_ptr<llvm::TargetMachine> machineFor(const Target &target) {
  static std::once_flag once;
  std::call_once(once, initializeLlvm);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  // Otherwise a copy would call __aeabi_memcpy, which not every C library has.
  options.EABIVersion = llvm::EABI::GNU;
  std::string triple = target.llvmTriple();
  std::string unused;
  Platform::Architecture architecture = target.platform().architecture;
  // With fixed addresses, tables of pointers stay in a microcontroller's flash.
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, architecture == X86 ? "x86-64" : "generic",
                                target.llvmFeatures(), options,
                                architecture == CortexM ? llvm::Reloc::Static : llvm::Reloc::PIC_));
}

Status optimize(llvm::Module &module, llvm::TargetMachine &machine, bool isScalar) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraphs);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraphs, modules);
  llvm::ModulePassManager passes;
  // The code generator would split vectors too, but too late to simplify their lanes.
  if (isScalar)
    passes.addPass(llvm::createModuleToFunctionPassAdaptor(
        llvm::ScalarizerPass({.ScalarizeLoadStore = true})));
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
    return internalError(llvm::toString(std::move(error)));
  passes.run(module, modules);
  return {};
}

} // namespace

void setTarget(llvm::Module &module, const Target &target) {
  module.setTargetTriple(target.llvmTriple());
  module.setDataLayout(machineFor(target)->createDataLayout());
}

Result<std::string> generateCode(llvm::Module &module, const Target &target, CodeFormat format) {
  std::unique_ptr<llvm::TargetMachine> machine = machineFor(target);
  std::string faults;
  if (llvm::raw_string_ostream out(faults); llvm::verifyModule(module, &out))
    return internalError("the generated code is invalid: ", quote(faults));
  QC_TRY(optimize(module, *machine, target.platform().architecture == CortexM));
  if (target.platform().architecture == Arm)
    keepDenormalsFromNeon(module);

  llvm::SmallVector<char, 0> code;
  llvm::raw_svector_ostream out(code);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, out, nullptr,
                                   format == CodeFormat::Object
                                       ? llvm::CodeGenFileType::ObjectFile
                                       : llvm::CodeGenFileType::AssemblyFile))
    return internalError("LLVM cannot write code for this target");
  passes.run(module);
  return std::string(code.data(), code.size());
}

} // namespace qc::cpu
