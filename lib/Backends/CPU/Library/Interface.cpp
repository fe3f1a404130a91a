#include "Library/Interface.h"

#include "Library/Header.h"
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
  InterfaceBuilder(llvm::Module &module, std::string name)
      : IRBuilder(module.getContext()), module_(module), name_(std::move(name)) {}

  /// A QcModel.
  Constant *describeModel(const Graph &graph, const CompiledSteps &compiled, const Target &target) {
    std::vector<Constant *> steps;
    for (const Step &step : compiled.steps)
      steps.push_back(record({module_.getFunction(step.function), getInt64(step.tileCount),
                              getInt64(step.isWorthSharing)}));
    std::string constants(compiled.constants.size(), '\0');
    compiled.constants.copyTo(constants.data());
    llvm::GlobalVariable *weights =
        global(llvm::ConstantDataArray::getString(getContext(), constants, false));
    weights->setAlignment(llvm::Align(ConstantPool::alignment));
    std::vector<Constant *> fields = {global(record(steps)),
                                      getInt64(steps.size()),
                                      weights,
                                      getInt64(compiled.arenaBytes),
                                      getInt64(graph.inputs().size()),
                                      getInt64(graph.outputs().size())};
    for (int64_t word : target.requiredFeatures())
      fields.push_back(getInt64(word));
    return global(record(fields));
  }

  /// The header's tensor struct.
  Constant *describeTensor(const std::string &tensorName, const Type &type) {
    Quantization grid = type.isQuantized() ? type.quantization() : Quantization();
    return record({text(tensorName), text(nameOf(type.kind())), getInt64(type.rank()),
                   array(type.extents()), getInt64(type.byteSize()), getInt64(grid.scales.size()),
                   array(grid.scales), array(grid.offsets), getInt64(grid.axis.value_or(0)),
                   getInt64(grid.blockSize)});
  }

  /// NAME_suffix calls a function of the runtime, with `model` first if it is given.
  void forward(std::string_view suffix, const char *runtimeName, Constant *model = nullptr) {
    llvm::Function *callee = module_.getFunction(runtimeName);
    llvm::Function *function =
        define(suffix, callee->getReturnType(),
               callee->getFunctionType()->params().drop_front(model ? 1 : 0));
    std::vector<Value *> arguments(model ? 1 : 0, model);
    for (llvm::Argument &argument : function->args())
      arguments.push_back(&argument);
    Value *result = CreateCall(callee, arguments);
    CreateRet(result->getType()->isVoidTy() ? nullptr : result);
  }

  void defineLookUp(std::string_view suffix, const std::vector<Constant *> &tensors) {
    Value *position = define(suffix, getPtrTy(), {getPtrTy(), getInt32Ty()})->getArg(1);
    Value *found = llvm::ConstantPointerNull::get(getPtrTy());
    for (size_t i = 0; i < tensors.size(); ++i)
      found = CreateSelect(CreateICmpEQ(position, getInt32(i)), global(tensors[i]), found);
    CreateRet(found);
  }

  /// These run before the processor has been checked, so they keep to the baseline instructions.
  llvm::Function *define(std::string_view suffix, llvm::Type *result,
                         llvm::ArrayRef<llvm::Type *> parameters) {
    llvm::Function *function = llvm::Function::Create(
        llvm::FunctionType::get(result, parameters, false), llvm::Function::ExternalLinkage,
        concat(name_, "_", suffix), module_);
    function->addFnAttr("target-features", "+sse2");
    SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function));
    return function;
  }

private:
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
  std::string name_;
};

/// With nothing of the runtime visible, several models link into one program.
Status linkRuntime(llvm::Module &module) {
  auto runtime = llvm::parseBitcodeFile({runtimeBitcode(), "runtime"}, module.getContext());
  if (!runtime)
    return internalError(llvm::toString(runtime.takeError()));
  if (llvm::Linker::linkModules(module, std::move(*runtime)))
    return internalError("the runtime could not be linked");
  for (llvm::GlobalObject &object : module.global_objects())
    if (!object.isDeclaration()) {
      object.setLinkage(llvm::GlobalValue::InternalLinkage);
      object.setComdat(nullptr);
    }
  return {};
}

} // namespace

Status addInterface(llvm::Module &module, const Graph &graph, const CompiledSteps &compiled,
                    const Target &target, const std::string &name) {
  QC_TRY(linkRuntime(module));
  InterfaceBuilder builder(module, name);
  Constant *model = builder.describeModel(graph, compiled, target);
  builder.forward("create", "qcCreate", model);
  builder.forward("destroy", "qcDestroy");
  builder.forward("run", "qcRun");
  builder.forward("workspace_size", "qcWorkspaceSize", model);
  builder.forward("run_in", "qcRunIn", model);
  builder.forward("check_processor", "qcCheckProcessor", model);
  builder.forward("status_text", "qcStatusText");
  builder.define("abi_version", builder.getInt32Ty(), {});
  builder.CreateRet(builder.getInt32(abiVersion));

  std::vector<Constant *> tensors;
  for (ValueId input : graph.inputs())
    tensors.push_back(builder.describeTensor(graph.value(input).name, graph.type(input)));
  builder.defineLookUp("input", std::exchange(tensors, {}));
  for (const Output &output : graph.outputs())
    tensors.push_back(builder.describeTensor(output.name, graph.type(output.value)));
  builder.defineLookUp("output", tensors);
  return {};
}

} // namespace qc::cpu
