#include "qc/Backends/Interpreter.h"

#include "Sums.h"
#include "qc/Graph/Lowering.h"
#include "qc/Kernel/Evaluate.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

namespace qc {
namespace {

/// Leaves the reduction's result at each of `points` in its accumulator lanes.
void reduce(const Reduction &reduction, int rank, Evaluator &points, Evaluator &terms,
            int64_t count) {
  for (int axis = 0; axis < rank; ++axis)
    terms.axis(axis) = points.axis(axis);
  std::vector<Evaluator::Lanes> partials(reduction.isInterleaved ? Reduction::lanes : 1);
  for (Evaluator::Lanes &partial : partials)
    partial.fill(reduction.identity().value());
  auto combine = [&](Evaluator::Lanes &partial, const Evaluator::Lanes &term) {
    ElemKind kind = reduction.term.kind();
    evaluateLanes(reduction.combine, kind, kind, {partial.data(), term.data(), term.data()},
                  std::span(partial).first(count));
  };

  Extents position(reduction.extents.size());
  do {
    for (size_t axis = 0; axis < position.size(); ++axis)
      std::fill_n(terms.axis(rank + axis).begin(), count, Scalar{.integer = position[axis]});
    terms.evaluate(count);
    combine(partials[reduction.isInterleaved ? position.back() % Reduction::lanes : 0],
            terms.valueOf(reduction.term));
  } while (nextIndex(position, reduction.extents));
  for (size_t half = partials.size() / 2; half > 0; half /= 2)
    for (size_t lane = 0; lane < half; ++lane)
      combine(partials[lane], partials[lane + half]);
  points.accumulator() = partials[0];
}

void runKernel(const Program &program, const Memory &memory, const Kernel &kernel) {
  const auto *reduction = std::get_if<Reduction>(&kernel.form);
  Evaluator terms(program, memory, reduction ? Exprs{reduction->term} : Exprs(),
                  kernel.rank() + std::ssize(kernel.reducedExtents()));
  Evaluator points(program, memory, Kernel{.stores = kernel.stores}.expressions(), kernel.rank());
  std::vector<Scalar> sums;
  if (std::holds_alternative<Contraction>(kernel.form))
    sums = contractionSums(program, memory, kernel);

  Extents point(kernel.rank());
  for (int64_t first = 0, total = product(kernel.extents); first < total;) {
    int64_t count = std::min(Evaluator::maxPoints, total - first);
    for (int64_t lane = 0; lane < count; ++lane, nextIndex(point, kernel.extents))
      for (int axis = 0; axis < kernel.rank(); ++axis)
        points.axis(axis)[lane].integer = point[axis];
    if (reduction)
      reduce(*reduction, kernel.rank(), points, terms, count);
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
  explicit InterpretedProgram(Program program)
      : program_(std::move(program)), observed_(observedAfterEachKernel(program_)),
        memory_(program_.buffers.size()) {
    MemoryPlan plan = planMemory(program_);
    arena_.resize(plan.size);
    for (size_t id = 0; id < memory_.size(); ++id) {
      if (const std::optional<Tensor> &contents = program_.buffers[id].contents)
        memory_[id] = const_cast<std::byte *>(contents->bytes().data());
      else if (plan.offsets[id] >= 0)
        memory_[id] = &arena_[plan.offsets[id]];
    }
  }

  Status run(std::span<const void *const> inputs, std::span<void *const> outputs,
             const Observer &observer) override {
    for (size_t i = 0; i < inputs.size(); ++i)
      memory_[indexOf(program_.inputs[i])] =
          static_cast<std::byte *>(const_cast<void *>(inputs[i]));
    for (size_t i = 0; i < outputs.size(); ++i)
      memory_[indexOf(program_.outputs[i])] = static_cast<std::byte *>(outputs[i]);
    for (size_t step = 0; step < program_.kernels.size(); ++step) {
      runKernel(program_, memory_, program_.kernels[step]);
      for (size_t position : observer ? observed_[step] : std::vector<size_t>()) {
        BufferId id = program_.observed[position];
        observer(position, {reinterpret_cast<const float *>(memory_[indexOf(id)]),
                            program_.buffer(id).extents, program_.buffer(id).layout.strides});
      }
    }
    return {};
  }

private:
  Program program_;
  std::vector<std::vector<size_t>> observed_;
  std::vector<std::byte> arena_;
  Memory memory_;
};

class Interpreter : public Backend {
public:
  Result<std::unique_ptr<Executable>> compile(const Graph &graph,
                                              const CompileOptions &options) const override {
    Program program = QC_TRY(lower(graph, {.observed = options.observed}));
    return std::unique_ptr<Executable>(std::make_unique<InterpretedProgram>(std::move(program)));
  }
};

} // namespace

std::shared_ptr<const Backend> makeInterpreter() { return std::make_shared<Interpreter>(); }

} // namespace qc
