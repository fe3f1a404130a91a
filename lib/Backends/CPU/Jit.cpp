// Loads a graph's machine code into this process.
#include "Compile.h"
#include "MachineCode.h"
#include "qc/Backends/CPU.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/Module.h>

#include <chrono>

namespace qc {
namespace cpu {
namespace {

Error jitError(llvm::Error error) {
  return systemError("machine code could not be loaded: ", quote(llvm::toString(std::move(error))));
}

/// Machine code and packed weights, which runs only read.
class LoadedCode {
public:
  Status load(const Graph &graph, const CompileOptions &options) {
    Target target = QC_TRY(Target::named(options.cpu));
    std::ranges::copy(target.requiredFeatures(), model_.requiredFeatures);
    if (qcCheckProcessor(&model_) != QcOk)
      return unsupported("this processor cannot run code for ", quote(options.cpu));

    llvm::LLVMContext context;
    llvm::Module module("model", context);
    CompiledSteps compiled = QC_TRY(
        emitSteps(graph, {.isReproducible = options.isReproducible, .observed = options.observed},
                  target, module));
    steps_ = std::move(compiled.steps);
    signature_ = compiled.signature;
    sizes_ = compiled.sizes;
    QC_TRY(link(QC_TRY(generateCode(module, target, CodeFormat::Object))));

    constants_.reset(static_cast<char *>(qcAllocate(compiled.constants.size())));
    if (!constants_)
      return systemError("out of memory for ", compiled.constants.size(), " bytes of weights");
    compiled.constants.moveTo(constants_.get());
    model_.steps = functions_.data();
    model_.stepCount = std::ssize(functions_);
    model_.constants = constants_.get();
    model_.arenaBytes = compiled.arenaBytes;
    model_.scratchBytes = compiled.scratchBytes;
    model_.inputCount = std::ssize(graph.inputs());
    model_.outputCount = std::ssize(graph.outputs());
    model_.sizeCount = std::ssize(sizes_);
    return {};
  }

  const QcModel &model() const { return model_; }
  const Signature &signature() const { return signature_.value(); }
  const Shape &sizes() const { return sizes_; }
  const std::vector<Step> &steps() const { return steps_; }
  const std::vector<QcStep> &functions() const { return functions_; }

private:
  template <typename Function>
  Result<Function> find(const std::string &name) {
    if (name.empty())
      return Function();
    auto address = jit_->lookup(name);
    if (!address)
      return jitError(address.takeError());
    return address->toPtr<Function>();
  }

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
      auto run = QC_TRY(find<decltype(QcStep::run)>(step.run));
      auto evaluate = QC_TRY(find<decltype(QcStep::evaluate)>(step.evaluate));
      functions_.push_back({run, step.tileCount, step.leastSharedTiles, evaluate, step.action,
                            step.jumpTarget, step.failure.message.c_str()});
    }
    return {};
  }

  std::optional<Signature> signature_;
  Shape sizes_;
  std::unique_ptr<llvm::orc::LLJIT> jit_;
  std::vector<Step> steps_;
  std::vector<QcStep> functions_;
  std::unique_ptr<char, void (*)(void *)> constants_{nullptr, std::free};
  QcModel model_{};
};

class JitExecutable : public Executable {
public:
  /// Null if threads or memory cannot be had.
  static std::unique_ptr<Executable> open(std::shared_ptr<const LoadedCode> code, int threads) {
    auto executable = std::make_unique<JitExecutable>();
    executable->context_.reset(qcCreate(&code->model(), threads));
    executable->code_ = std::move(code);
    executable->threads_ = threads;
    return executable->context_ ? std::move(executable) : nullptr;
  }

  std::unique_ptr<Executable> share() const override { return open(code_, threads_); }

  Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
             DimBindings &sizes, const Observer &observer) override {
    if (!observer)
      return runWatched(inputs, outputs, sizes, {});
    return runWatched(inputs, outputs, sizes,
                      [&](int64_t step) { show(code_->steps()[step], observer); });
  }

  Result<std::vector<KernelTime>> runTimed(std::span<const void *const> inputs,
                                           std::span<void *const> outputs,
                                           DimBindings &sizes) override {
    using Clock = std::chrono::steady_clock;
    std::vector<KernelTime> times;
    times.reserve(code_->steps().size());
    for (const Step &step : code_->steps())
      times.push_back({step.results, step.algorithm});
    Clock::time_point start = Clock::now();
    QC_TRY(runWatched(inputs, outputs, sizes, [&](int64_t step) {
      times[step].seconds += std::chrono::duration<double>(Clock::now() - start).count();
      const Dim &work = code_->steps()[step].multiplyAdds;
      times[step].multiplyAdds += (work.isConstant() ? work : work.bind(presentSizes())).value();
      start = Clock::now();
    }));
    std::erase_if(times, [](const KernelTime &time) { return time.algorithm.empty(); });
    return times;
  }

private:
  using Watcher = std::function<void(int64_t step)>;

  Status runWatched(std::span<const void *const> inputs, std::span<void *const> outputs,
                    DimBindings &sizes, Watcher watcher) {
    QC_TRY(code_->signature().check(inputs.size(), outputs.size(), sizes));
    for (size_t slot = 0; slot < code_->signature().givenSizes.size(); ++slot)
      sizeSlots()[slot] = code_->sizes()[slot].bind(sizes).value();
    auto afterStep = [](void *given, int64_t step) { (*static_cast<Watcher *>(given))(step); };
    qcWatch(context_.get(), watcher ? +afterStep : nullptr, &watcher);
    if (qcRun(context_.get(), inputs.data(), outputs.data()) != QcOk)
      return lastFailure();
    sizes.merge(presentSizes());
    return {};
  }

  Error lastFailure() const {
    const char *text = qcFailure(context_.get());
    auto failed = std::ranges::find(code_->functions(), text, &QcStep::failure);
    return failed == code_->functions().end()
               ? invalidInput(text)
               : code_->steps()[failed - code_->functions().begin()].failure;
  }

  int64_t *sizeSlots() const { return reinterpret_cast<int64_t *>(qcArena(context_.get())); }

  DimBindings presentSizes() const {
    DimBindings sizes;
    for (size_t slot = 0; slot < code_->sizes().size(); ++slot)
      sizes[code_->sizes()[slot].parts().name] = sizeSlots()[slot];
    return sizes;
  }

  void show(const Step &step, const Observer &observer) const {
    std::optional<DimBindings> sizes;
    for (const ObservedTensor &tensor : step.observed) {
      if (!sizes && !isStatic(tensor.shape))
        sizes = presentSizes();
      TensorView view{reinterpret_cast<const float *>(qcArena(context_.get()) + tensor.arenaOffset),
                      capacityOf(sizes ? bindShape(tensor.shape, *sizes) : tensor.shape),
                      tensor.strides};
      if (product(view.extents) > 0)
        observer(tensor.position, view);
    }
  }

  std::shared_ptr<const LoadedCode> code_;
  int threads_ = 0;
  std::unique_ptr<QcContext, void (*)(QcContext *)> context_{nullptr, qcDestroy};
};

class CpuBackend : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    auto code = std::make_shared<LoadedCode>();
    QC_TRY(code->load(graph, options));
    if (std::unique_ptr<Executable> executable = JitExecutable::open(code, options.threads))
      return executable;
    return systemError("could not get threads and ", code->model().arenaBytes, " bytes to work in");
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
