#include "qc/Backends/Interpreter.h"

#include "KernelRunner.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/StandardFloats.h"

namespace qc {
namespace {

class InterpretedProgram : public Executable {
public:
  InterpretedProgram(Program program, MemoryPlan plan)
      : program_(std::move(program)), plan_(std::move(plan)), signature_(program_),
        observed_(observedAfterEachKernel(program_)), labels_(labelPositions(program_)),
        arena_(Type(ElemKind::UInt8, {plan_.size})), runners_(program_.kernels.size()) {
    for (size_t id = 0; id < program_.buffers.size(); ++id) {
      const std::optional<Tensor> &contents = program_.buffers[id].contents;
      memory_.data.push_back(contents ? const_cast<std::byte *>(contents->bytes().data())
                                      : &arena_.mutableBytes()[plan_.offsets[id]]);
    }
  }

  Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
             DimBindings &sizes, const Observer &observer) override {
    QC_TRY(signature_.check(inputs.size(), outputs.size(), sizes));
    for (size_t i = 0; i < inputs.size(); ++i)
      memory_.data[indexOf(program_.inputs[i])] =
          static_cast<std::byte *>(const_cast<void *>(inputs[i]));
    for (size_t i = 0; i < outputs.size(); ++i)
      memory_.data[indexOf(program_.outputs[i])] = static_cast<std::byte *>(outputs[i]);
    if (memory_.sizes != sizes) {
      memory_.sizes = sizes;
      ++sizeChanges_;
    }
    StandardFloats floats;
    for (size_t step = 0; step < program_.kernels.size(); ++step) {
      const Kernel &kernel = program_.kernels[step];
      if (std::holds_alternative<Control>(kernel.form)) {
        QC_TRY(steer(kernel, step));
        continue;
      }
      runnerOf(step).run();
      if (observer)
        show(observed_[step], observer);
    }
    sizes = memory_.sizes;
    return {};
  }

  /// A copy of a program shares its constants.
  std::unique_ptr<Executable> share() const override {
    return std::make_unique<InterpretedProgram>(program_, plan_);
  }

private:
  struct KeptRunner {
    std::optional<KernelRunner> runner;
    int64_t sizeChanges = -1; ///< When it was made.
  };

  KernelRunner &runnerOf(size_t step) {
    KeptRunner &kept = runners_[step];
    if (kept.sizeChanges != sizeChanges_)
      kept.runner.emplace(program_, memory_, program_.kernels[step]);
    kept.sizeChanges = sizeChanges_;
    return *kept.runner;
  }

  Status steer(const Kernel &kernel, size_t &step) {
    const auto &control = std::get<Control>(kernel.form);
    Evaluator evaluator(program_, memory_, {control.value}, 0, 1);
    evaluator.evaluate(1);
    int64_t value = evaluator.valueOf(control.value)[0].integer;
    if (control.action == Control::Action::SetSize) {
      memory_.sizes[control.size.parts().name] = value;
      ++sizeChanges_;
    } else if (control.action == Control::Action::Jump && value != 0) {
      step = labels_.at(control.label);
    } else if (control.action == Control::Action::Fail && value != 0) {
      return kernel.failure();
    }
    return {};
  }

  void show(const std::vector<Observed> &completed, const Observer &observer) const {
    for (const auto &[position, id] : completed) {
      const Buffer &buffer = program_.buffer(id);
      TensorView view{reinterpret_cast<const float *>(memory_.data[indexOf(id)]),
                      memory_.extents(buffer.shape), memory_.extents(buffer.layout.strides)};
      if (product(view.extents) > 0)
        observer(position, view);
    }
  }

  Program program_;
  MemoryPlan plan_;
  Signature signature_;
  std::vector<std::vector<Observed>> observed_;
  std::map<int, size_t> labels_;
  Tensor arena_;
  Memory memory_;
  int64_t sizeChanges_ = 0;
  std::vector<KeptRunner> runners_; // By kernel.
};

class Interpreter : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    Program program = QC_TRY(lower(graph, {.observed = options.observed}));
    MemoryPlan plan = QC_TRY(planMemory(program));
    return std::unique_ptr<Executable>(
        std::make_unique<InterpretedProgram>(std::move(program), std::move(plan)));
  }
};

} // namespace

std::shared_ptr<const Backend> makeInterpreter() { return std::make_shared<Interpreter>(); }

} // namespace qc
