// Loads a graph's machine code into this process.
#include "Compile.h"
#include "MachineCode.h"
#include "qc/Backends/CPU.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/Module.h>

#include <chrono>
#include <iostream>

namespace qc {
namespace cpu {
namespace {

Error jitError(llvm::Error error) {
  return systemError("machine code could not be loaded: ", quote(llvm::toString(std::move(error))));
}

class JitExecutable : public Executable {
public:
  Status load(const Graph &graph, const CompileOptions &options) {
    Target target = QC_TRY(Target::named(options.cpu));
    std::ranges::copy(target.requiredFeatures(), model_.requiredFeatures);
    if (qcCheckProcessor(&model_) != QcOk)
      return unsupported("this processor cannot run code for ", quote(options.cpu));

    llvm::LLVMContext context;
    llvm::Module module("model", context);
    CompiledSteps compiled = QC_TRY(emitSteps(graph, options.observed, target, module));
    steps_ = std::move(compiled.steps);
    QC_TRY(link(QC_TRY(generateCode(module, target, CodeFormat::Object))));

    constants_.reset(static_cast<char *>(qcAllocate(compiled.constants.size())));
    if (!constants_)
      return systemError("out of memory for ", compiled.constants.size(), " bytes of weights");
    compiled.constants.copyTo(constants_.get());
    model_.steps = functions_.data();
    model_.stepCount = std::ssize(functions_);
    model_.constants = constants_.get();
    model_.arenaBytes = compiled.arenaBytes;
    model_.inputCount = std::ssize(graph.inputs());
    model_.outputCount = std::ssize(graph.outputs());
    context_.reset(qcCreate(&model_, options.threads));
    if (!context_)
      return systemError("could not get threads and ", compiled.arenaBytes, " bytes to work in");
    return {};
  }

  ~JitExecutable() override {
    for (size_t i = 0; i < times_.size(); ++i) {
      std::ranges::sort(times_[i]);
      std::cerr << "T " << i << " " << times_[i][times_[i].size() / 4] << "\n";
    }
  }
  std::vector<std::vector<double>> times_;

  Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
             const Observer &observer) override {
    if (std::ssize(inputs) != model_.inputCount || std::ssize(outputs) != model_.outputCount)
      return invalidInput("the model has ", model_.inputCount, " inputs and ", model_.outputCount,
                          " outputs");
    static bool timed = std::getenv("QC_DUMP");
    if (timed) {
      times_.resize(model_.stepCount);
      for (int64_t i = 0; i < model_.stepCount; ++i) {
        auto t = std::chrono::steady_clock::now();
        qcRunSteps(context_.get(), inputs.data(), outputs.data(), i, i + 1);
        times_[i].push_back(
            std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - t)
                .count());
      }
      return {};
    }
    int64_t stepsAtOnce = observer ? 1 : model_.stepCount;
    for (int64_t first = 0; first < model_.stepCount; first += stepsAtOnce) {
      if (int status =
              qcRunSteps(context_.get(), inputs.data(), outputs.data(), first, first + stepsAtOnce))
        return invalidInput(qcStatusText(status));
      if (observer)
        show(steps_[first], observer);
    }
    return {};
  }

private:
  Status link(const std::string &object) {
    auto jit = llvm::orc::LLJITBuilder().create();
    if (!jit)
      return jitError(jit.takeError());
    jit_ = std::move(*jit);
    // Failures come back from lookup(); the default reporter would print them as well.
    jit_->getExecutionSession().setErrorReporter(llvm::consumeError);
    if (llvm::Error error = jit_->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)))
      return jitError(std::move(error));
    for (const Step &step : steps_) {
      auto address = jit_->lookup(step.function);
      if (!address)
        return jitError(address.takeError());
      functions_.push_back(
          {address->toPtr<decltype(QcStep::run)>(), step.tileCount, step.isWorthSharing});
    }
    return {};
  }

  void show(const Step &step, const Observer &observer) const {
    for (const ObservedTensor &tensor : step.observed)
      observer(tensor.position,
               {reinterpret_cast<const float *>(qcArena(context_.get()) + tensor.arenaOffset),
                tensor.extents, tensor.strides});
  }

  std::unique_ptr<llvm::orc::LLJIT> jit_;
  std::vector<Step> steps_;
  std::vector<QcStep> functions_;
  std::unique_ptr<char, void (*)(void *)> constants_{nullptr, std::free};
  QcModel model_{};
  std::unique_ptr<QcContext, void (*)(QcContext *)> context_{nullptr, qcDestroy};
};

class CpuBackend : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    auto executable = std::make_unique<JitExecutable>();
    QC_TRY(executable->load(graph, options));
    return std::unique_ptr<Executable>(std::move(executable));
  }
};

} // namespace
} // namespace cpu

std::shared_ptr<const Backend> makeCpuBackend() { return std::make_shared<cpu::CpuBackend>(); }

Result<std::string> compileToAssembly(const Graph &graph, const std::string &cpu) {
  return guardMemory([&]() -> Result<std::string> {
    cpu::Target target = QC_TRY(cpu::Target::named(cpu));
    llvm::LLVMContext context;
    llvm::Module module("model", context);
    QC_TRY(cpu::emitSteps(graph, {}, target, module));
    return cpu::generateCode(module, target, cpu::CodeFormat::Assembly);
  });
}

} // namespace qc
