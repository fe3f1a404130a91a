#include "MachineCode.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

namespace qc::cpu {
namespace {

/// The emitters have vectorized and unrolled already, so only clean-up is left.
constexpr const char *pipeline = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                                 "loop-mssa(licm),early-cse),globaldce";

Status optimize(llvm::Module &module, llvm::TargetMachine &machine) {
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
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
    return internalError(llvm::toString(std::move(error)));
  passes.run(module, modules);
  return {};
}

} // namespace

Result<std::string> generateCode(llvm::Module &module, const Target &target, CodeFormat format) {
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine();
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());
  std::string faults;
  if (llvm::raw_string_ostream out(faults); llvm::verifyModule(module, &out))
    return internalError("the generated code is invalid: ", quote(faults));
  QC_TRY(optimize(module, *machine));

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
