#include "qc/Backends/Interpreter.h"

#include "Sums.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/Evaluate.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/StandardFloats.h"

namespace qc {
namespace {

/// Leaves the reduction's result at each of `points` in its accumulator lanes.
void reduce(const Reduction &reduction, const Extents &extents, int rank, Evaluator &points,
            Evaluator &terms, int64_t count) {
  for (int axis = 0; axis < rank; ++axis)
    std::ranges::copy(points.axis(axis), terms.axis(axis).begin());
  std::vector partials(reduction.isInterleaved ? Reduction::lanes : 1,
                       std::vector(count, reduction.identity().value()));
  auto combine = [&](Evaluator::Lanes partial, std::span<const Scalar> term) {
    ElemKind kind = reduction.term.kind();
    evaluateLanes(reduction.combine, kind, kind, {partial.data(), term.data(), term.data()},
                  partial);
  };

  Extents position(extents.size());
  for (int64_t left = product(extents); left > 0; --left, nextIndex(position, extents)) {
    for (size_t axis = 0; axis < position.size(); ++axis)
      std::fill_n(terms.axis(rank + axis).begin(), count, Scalar{.integer = position[axis]});
    terms.evaluate(count);
    combine(partials[reduction.isInterleaved ? position.back() % Reduction::lanes : 0],
            terms.valueOf(reduction.term));
  }
  for (size_t half = partials.size() / 2; half > 0; half /= 2)
    for (size_t lane = 0; lane < half; ++lane)
      combine(partials[lane], partials[lane + half]);
  std::ranges::copy(partials[0], points.accumulator().begin());
}

void runKernel(const Program &program, const Memory &memory, const Kernel &kernel) {
  Extents extents = memory.extents(kernel.extents);
  if (product(extents) == 0)
    return;
  int64_t atOnce = std::holds_alternative<Sequence>(kernel.form)
                       ? 1
                       : std::min(product(extents), Evaluator::maxPoints);
  const auto *reduction = std::get_if<Reduction>(&kernel.form);
  Evaluator terms(program, memory, reduction ? Exprs{reduction->term} : Exprs(),
                  kernel.rank() + std::ssize(kernel.reducedExtents()), atOnce);
  Evaluator points(program, memory, Kernel{.stores = kernel.stores}.expressions(), kernel.rank(),
                   atOnce);
  std::vector<Scalar> sums;
  if (std::holds_alternative<Contraction>(kernel.form))
    sums = contractionSums(program, memory, kernel);

  Extents point(kernel.rank());
  for (int64_t first = 0, total = product(extents); first < total;) {
    int64_t count = std::min(atOnce, total - first);
    for (int64_t lane = 0; lane < count; ++lane, nextIndex(point, extents))
      for (int axis = 0; axis < kernel.rank(); ++axis)
        points.axis(axis)[lane].integer = point[axis];
    if (reduction)
      reduce(*reduction, memory.extents(reduction->extents), kernel.rank(), points, terms, count);
    else if (!sums.empty())
      std::copy_n(&sums[first], count, points.accumulator().begin());
    points.evaluate(count);
    for (const Store &store : kernel.stores)
      points.store(store, count);
    first += count;
  }
}

class InterpretedProgram : public Executable {
public:
  InterpretedProgram(Program program, MemoryPlan plan)
      : program_(std::move(program)), plan_(std::move(plan)), signature_(program_),
        observed_(observedAfterEachKernel(program_)), labels_(labelPositions(program_)),
        arena_(Type(ElemKind::UInt8, {plan_.size})) {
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
    memory_.sizes = sizes;
    StandardFloats floats;
    for (size_t step = 0; step < program_.kernels.size(); ++step) {
      const Kernel &kernel = program_.kernels[step];
      if (std::holds_alternative<Control>(kernel.form)) {
        QC_TRY(steer(kernel, step));
        continue;
      }
      runKernel(program_, memory_, kernel);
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
  Status steer(const Kernel &kernel, size_t &step) {
    const auto &control = std::get<Control>(kernel.form);
    Evaluator evaluator(program_, memory_, {control.value}, 0, 1);
    evaluator.evaluate(1);
    int64_t value = evaluator.valueOf(control.value)[0].integer;
    if (control.action == Control::Action::SetSize)
      memory_.sizes[control.size.parts().name] = value;
    else if (control.action == Control::Action::Jump && value != 0)
      step = labels_.at(control.label);
    else if (control.action == Control::Action::Fail && value != 0)
      return kernel.failure();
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
