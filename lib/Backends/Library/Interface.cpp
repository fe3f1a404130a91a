#include "Interface.h"

#include "CPU/MachineCode.h"
#include "CPU/StepEmitter.h"
#include "Header.h"
#include "Records.h"
#include "qc/Runtime/Bitcode.h"

#include <llvm/Bitcode/BitcodeReader.h>

#include <ranges>

namespace qc::cpu {
namespace {

using Architecture = Platform::Architecture;

/// Android's pages may be this large.
constexpr int64_t largePage = 16 << 10;

class InterfaceBuilder : public RecordBuilder {
public:
  InterfaceBuilder(llvm::Module &module, const Target &target, Model &model)
      : RecordBuilder(module), target_(target), model_(model), contents_(model.contents) {}

  void build() {
    Constant *first = describeVariants();
    if (model_.hasContexts()) {
      forward("create", "qcCreate", first);
      forward("destroy", "qcDestroy");
      forward("run", "qcRun");
      forward("set_dim", "qcSetDim");
      forward("reset", "qcReset");
      forward("failure", "qcFailure");
    }
    forward("input", "qcInput", first);
    forward("output", "qcOutput", first);
    forward("workspace_size", "qcWorkspaceSize", first);
    forward("run_in", "qcRunIn", first);
    forward("check_processor", "qcCheckProcessor", first);
    forward("instructions", "qcInstructions", first);
    forward("status_text", "qcStatusText");
    define("abi_version", getInt32Ty(), {});
    CreateRet(getInt32(abiVersion));
  }

private:
  /// A chain of QcModel.
  Constant *describeVariants() {
    Constant *weights = addWeights();
    std::vector<Constant *> shared = sharedFields();
    bool hasImage = !contents_.vulkanImage.empty();
    Constant *launcher = hasImage ? module_.getNamedGlobal("qcVulkanLauncher") : null();
    Constant *image = hasImage ? array(contents_.vulkanImage) : null();
    Constant *next = null();
    for (const Variant &variant : contents_.variants | std::views::reverse) {
      std::vector<Constant *> fields = {stepsOf(variant),
                                        getInt64(variant.stepCount),
                                        weights,
                                        getInt64(contents_.arenaBytes),
                                        getInt64(model_.inputs.size()),
                                        getInt64(model_.outputs.size())};
      for (int64_t word : variant.target.requiredFeatures())
        fields.push_back(getInt64(word));
      fields.insert(fields.end(), shared.begin(), shared.end());
      fields.insert(fields.end(), {getInt64(variant.scratchBytes), launcher, image,
                                   text(variant.target.instructions()), next});
      next = global(record(fields));
    }
    return next;
  }

  Constant *stepsOf(const Variant &variant) {
    return variant.object.empty() ? null()
                                  : module_.getOrInsertGlobal(variant.stepsSymbol, getInt8Ty());
  }

  Constant *addWeights() {
    std::string bytes(contents_.constants.size(), '\0');
    contents_.constants.moveTo(bytes.data());
    llvm::GlobalVariable *weights =
        global(llvm::ConstantDataArray::getString(getContext(), bytes, false));
    bool isAndroid = model_.platform.system == Platform::System::Android;
    weights->setAlignment(llvm::Align(isAndroid ? largePage : ConstantPool::alignment));
    return weights;
  }

  /// From QcModel::sizeCount to QcModel::completeTensors.
  std::vector<Constant *> sharedFields() {
    std::vector<Constant *> ranges;
    for (const Dim &size : contents_.signature.givenSizes)
      ranges.push_back(record({text(size.parts().name), getInt64(size.bounds().lowest),
                               getInt64(size.bounds().highest)}));
    std::vector<Port> ports = model_.inputs;
    ports.insert(ports.end(), model_.outputs.begin(), model_.outputs.end());
    std::vector<Constant *> described(ports.size());
    std::ranges::transform(ports, described.begin(), [&](auto &port) { return describe(port); });
    llvm::GlobalVariable *tensors = global(record(described));
    return {getInt64(contents_.sizes.size()),
            getInt64(ranges.size()),
            global(record(ranges)),
            getInt64(model_.hasState),
            tensors,
            addCompleteTensors(ports, tensors->getValueType())};
  }

  /// A QcTensor.
  Constant *describe(const Port &port) {
    const Type &type = port.type;
    Quantization grid = type.isQuantized() ? type.quantization() : Quantization();
    Extents shape = sizesOrUnknown(type.shape());
    shape.resize(limits::maxRank);
    return record({text(port.name), text(nameOf(type.kind())), getInt64(type.rank()),
                   llvm::ConstantDataArray::get(getContext(), shape),
                   getInt64(type.isStatic() ? type.byteSize() : -1), getInt64(grid.scales.size()),
                   array(grid.scales), array(grid.offsets), getInt64(grid.axis.value_or(0)),
                   getInt64(grid.blockSize)});
  }

  Constant *addCompleteTensors(const std::vector<Port> &ports, llvm::Type *tensors) {
    constexpr unsigned shapeField = 3, bytesField = 4;
    const std::string name = "completeTensors";
    Program sizesAlone{.sizes = contents_.sizes};
    MemoryPlan noMemory;
    ModuleState state{module_, target_, sizesAlone, noMemory, contents_.constants};
    StepEmitter step(state, name, StepEmitter::Returns::Integer);
    for (unsigned i = 0; i < ports.size(); ++i) {
      auto store = [&](const Dim &value, auto... path) {
        if (!value.isConstant())
          step.CreateStore(step.size(max(value, 0)),
                           step.CreateGEP(tensors, step.frameField(offsetof(QcFrame, outputs)),
                                          {getInt32(0), getInt32(i), getInt32(path)...}));
      };
      const Type &type = ports[i].type;
      for (int axis = 0; axis < type.rank(); ++axis)
        store(type.dim(axis), shapeField, axis);
      store(elementCount(type.shape()) * sizeOf(type.kind()), bytesField);
    }
    step.CreateRet(step.index(0));
    module_.getFunction(name)->setLinkage(llvm::Function::InternalLinkage);
    return function(name);
  }

  /// NAME_suffix calls a function of the runtime. Given `variants`, it passes first the one that
  /// suits the processor.
  void forward(std::string_view suffix, const char *runtimeName, Constant *variants = nullptr) {
    llvm::Function *callee = module_.getFunction(runtimeName);
    llvm::Function *wrapper =
        define(suffix, callee->getReturnType(),
               callee->getFunctionType()->params().drop_front(variants ? 1 : 0));
    Values arguments;
    if (variants)
      arguments.push_back(CreateCall(module_.getFunction("qcChoose"), {variants}));
    for (llvm::Argument &argument : wrapper->args())
      arguments.push_back(&argument);
    Value *result = CreateCall(callee, arguments);
    CreateRet(result->getType()->isVoidTy() ? nullptr : result);
  }

  llvm::Function *define(std::string_view suffix, llvm::Type *result,
                         llvm::ArrayRef<llvm::Type *> parameters) {
    llvm::Function *defined = llvm::Function::Create(
        llvm::FunctionType::get(result, parameters, false), llvm::Function::ExternalLinkage,
        concat(model_.name, "_", suffix), module_);
    defined->setDoesNotThrow();
    SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", defined));
    return defined;
  }

  const Target &target_;
  const Model &model_;
  Contents &contents_;
};

/// Android's C library agrees with glibc on the few functions and types that the runtime uses.
std::string_view runtimeFor(const Platform &platform) {
  switch (platform.architecture) {
  case Architecture::X86:
    return bitcode::x86();
  case Architecture::AArch64:
    return bitcode::aarch64();
  case Architecture::Arm:
    return bitcode::arm();
  case Architecture::CortexM:
    break;
  }
  return platform.hasFloatRegisters() ? bitcode::cortexMF() : bitcode::cortexM();
}

/// One piece of bitcode serves every Cortex-M, and toolchains whose enums have any size.
void forgetHowItWasBuilt(llvm::Module &runtime) {
  for (llvm::Function &function : runtime)
    for (const char *attribute : {"target-cpu", "target-features"})
      function.removeFnAttr(attribute);
  runtime.eraseNamedMetadata(runtime.getModuleFlagsMetadata());
}

} // namespace

Result<std::string> compileInterface(Model &model) {
  llvm::LLVMContext context;
  auto parsed = llvm::parseBitcodeFile({runtimeFor(model.platform), model.name}, context);
  if (!parsed)
    return internalError(llvm::toString(parsed.takeError()));
  llvm::Module &module = **parsed;
  module.setSourceFileName(model.name);
  // This code runs before the processor has been checked, where it can be.
  Target target = model.hasContexts() ? QC_TRY(Target::on(model.platform))
                                      : model.contents.variants.front().target;
  if (!model.hasContexts())
    forgetHowItWasBuilt(module);
  setTarget(module, target);
  InterfaceBuilder builder(module, target, model);
  builder.hideDefinitions();
  builder.build();
  return generateCode(module, target, CodeFormat::Object);
}

} // namespace qc::cpu
