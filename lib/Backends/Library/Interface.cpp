#include "Interface.h"

#include "Header.h"
#include "qc/Runtime/Bitcode.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

namespace qc::cpu {
namespace {

using llvm::Constant;
using llvm::Value;

class InterfaceBuilder : public llvm::IRBuilder<> {
public:
  InterfaceBuilder(llvm::Module &module, const Target &target, std::string name)
      : IRBuilder(module.getContext()), module_(module), target_(target), name_(std::move(name)) {}

  /// A QcModel.
  Constant *describeModel(CompiledSteps &compiled, const std::vector<int64_t> &vulkanImage) {
    std::vector<Constant *> steps;
    steps.reserve(compiled.steps.size());
    for (const Step &step : compiled.steps)
      steps.push_back(
          record({function(step.run), getInt64(step.tileCount), getInt64(step.leastSharedTiles),
                  function(step.evaluate), getInt64(step.action), getInt64(step.jumpTarget),
                  text(step.failure.message)}));
    std::string constants(compiled.constants.size(), '\0');
    compiled.constants.moveTo(constants.data());
    llvm::GlobalVariable *weights =
        global(llvm::ConstantDataArray::getString(getContext(), constants, false));
    weights->setAlignment(llvm::Align(ConstantPool::alignment));
    std::vector<Constant *> fields = {global(record(steps)),
                                      getInt64(steps.size()),
                                      weights,
                                      getInt64(compiled.arenaBytes),
                                      getInt64(compiled.inputs.size()),
                                      getInt64(compiled.outputs.size())};
    for (int64_t word : target_.requiredFeatures())
      fields.push_back(getInt64(word));
    std::vector<Constant *> ranges;
    for (const Dim &size : compiled.signature.givenSizes)
      ranges.push_back(record({text(size.parts().name), getInt64(size.bounds().lowest),
                               getInt64(size.bounds().highest)}));
    std::vector<Constant *> tensors;
    for (const std::vector<Port> &ports : {compiled.inputs, compiled.outputs})
      for (const Port &port : ports)
        tensors.push_back(describeTensor(port.name, port.type));
    fields.insert(fields.end(),
                  {getInt64(compiled.sizes.size()), getInt64(ranges.size()), global(record(ranges)),
                   getInt64(compiled.hasState), global(record(tensors)),
                   function(completeTensorsFunction), getInt64(compiled.scratchBytes),
                   vulkanImage.empty() ? null() : module_.getNamedGlobal("qcVulkanLauncher"),
                   vulkanImage.empty() ? null() : array(vulkanImage)});
    return global(record(fields));
  }

  /// A QcTensor.
  Constant *describeTensor(const std::string &tensorName, const Type &type) {
    Quantization grid = type.isQuantized() ? type.quantization() : Quantization();
    Extents shape = sizesOrUnknown(type.shape());
    shape.resize(limits::maxRank);
    return record({text(tensorName), text(nameOf(type.kind())), getInt64(type.rank()),
                   llvm::ConstantDataArray::get(getContext(), shape),
                   getInt64(type.isStatic() ? type.byteSize() : -1), getInt64(grid.scales.size()),
                   array(grid.scales), array(grid.offsets), getInt64(grid.axis.value_or(0)),
                   getInt64(grid.blockSize)});
  }

  /// NAME_suffix calls a function of the runtime, with `model` first if it is given.
  void forward(std::string_view suffix, const char *runtimeName, Constant *model = nullptr) {
    llvm::Function *callee = module_.getFunction(runtimeName);
    llvm::Function *wrapper = define(suffix, callee->getReturnType(),
                                     callee->getFunctionType()->params().drop_front(model ? 1 : 0));
    std::vector<Value *> arguments(model ? 1 : 0, model);
    for (llvm::Argument &argument : wrapper->args())
      arguments.push_back(&argument);
    Value *result = CreateCall(callee, arguments);
    CreateRet(result->getType()->isVoidTy() ? nullptr : result);
  }

  /// These run before the processor has been checked, so they keep to the baseline instructions.
  llvm::Function *define(std::string_view suffix, llvm::Type *result,
                         llvm::ArrayRef<llvm::Type *> parameters) {
    llvm::Function *defined = llvm::Function::Create(
        llvm::FunctionType::get(result, parameters, false), llvm::Function::ExternalLinkage,
        concat(name_, "_", suffix), module_);
    defined->addFnAttr("target-features", target_.baselineFeatures());
    SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", defined));
    return defined;
  }

private:
  Constant *null() { return llvm::ConstantPointerNull::get(getPtrTy()); }
  Constant *function(const std::string &functionName) {
    return functionName.empty() ? null() : module_.getFunction(functionName);
  }
  Constant *record(llvm::ArrayRef<Constant *> fields) {
    return llvm::ConstantStruct::getAnon(getContext(), fields);
  }
  Constant *text(std::string_view letters) {
    return global(llvm::ConstantDataArray::getString(getContext(), letters));
  }
  template <typename T>
  Constant *array(const std::vector<T> &values) {
    return global(llvm::ConstantDataArray::get(getContext(), values));
  }
  llvm::GlobalVariable *global(Constant *value) {
    return new llvm::GlobalVariable(module_, value->getType(), true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }

  llvm::Module &module_;
  const Target &target_;
  std::string name_;
};

/// With nothing of the runtime visible, several models link into one program.
Status linkRuntime(llvm::Module &module, const Target &target) {
  std::string_view bitcode = target.isArm() ? armRuntimeBitcode() : x86RuntimeBitcode();
  auto runtime = llvm::parseBitcodeFile({bitcode, "runtime"}, module.getContext());
  if (!runtime)
    return internalError(llvm::toString(runtime.takeError()));
  if (llvm::Linker::linkModules(module, std::move(*runtime)))
    return internalError("the runtime could not be linked");
  for (llvm::GlobalObject &object : module.global_objects())
    if (!object.isDeclaration()) {
      object.setLinkage(llvm::GlobalValue::InternalLinkage);
      object.setComdat(nullptr);
    }
  for (llvm::GlobalAlias &alias : module.aliases())
    alias.setLinkage(llvm::GlobalValue::InternalLinkage);
  return {};
}

} // namespace

Status addInterface(llvm::Module &module, CompiledSteps &compiled, const Target &target,
                    const std::string &name, const std::vector<int64_t> &vulkanImage) {
  QC_TRY(linkRuntime(module, target));
  InterfaceBuilder builder(module, target, name);
  Constant *model = builder.describeModel(compiled, vulkanImage);
  builder.forward("create", "qcCreate", model);
  builder.forward("destroy", "qcDestroy");
  builder.forward("run", "qcRun");
  builder.forward("set_dim", "qcSetDim");
  builder.forward("reset", "qcReset");
  builder.forward("failure", "qcFailure");
  builder.forward("input", "qcInput", model);
  builder.forward("output", "qcOutput", model);
  builder.forward("workspace_size", "qcWorkspaceSize", model);
  builder.forward("run_in", "qcRunIn", model);
  builder.forward("check_processor", "qcCheckProcessor", model);
  builder.forward("status_text", "qcStatusText");
  builder.define("abi_version", builder.getInt32Ty(), {});
  builder.CreateRet(builder.getInt32(abiVersion));
  return {};
}

} // namespace qc::cpu
