#include "SampleLoops.h"

#include "qc/Kernel/Edits.h"
#include "qc/Kernel/Passes.h"

#include <set>

namespace qc::cpu {
namespace {

/// Some tensor's sample must be this large, or the steps would be too short to share among threads,
constexpr int64_t leastSampleBytes = 128 << 10;
/// and its batch must not fit the second-level cache.
constexpr int64_t leastBatchBytes = 512 << 10;
/// Each sample reads the weights again. That takes no time if they are small or it has many rows.
constexpr int64_t smallWeightBytes = 128 << 10;
constexpr int64_t enoughRows = 160;

/// Neighbouring kernels whose axis 0 is the batch.
struct Stretch {
  size_t first, end;
  Dim batch;
  std::set<BufferId> written;
};

class SampleLooper {
public:
  explicit SampleLooper(Program &program) : program_(program), users_(program.buffers.size()) {
    for (size_t position = 0; position < program.kernels.size(); ++position) {
      std::vector<BufferId> used = program.kernels[position].reads();
      for (const Store &store : program.kernels[position].stores)
        used.push_back(store.buffer);
      for (BufferId id : used)
        users_[indexOf(id)].push_back(position);
    }
    for (auto [label, position] : labelPositions(program))
      nextLabel_ = label + 1;
  }

  void run() {
    for (size_t position = 0; position < program_.kernels.size();) {
      Stretch stretch{position, position};
      while (stretch.end < program_.kernels.size() && extend(stretch))
        ++stretch.end;
      if (gains(stretch))
        addLoop(stretch);
      else
        keep(position, std::max(stretch.end, position + 1));
      position = std::max(stretch.end, position + 1);
    }
    program_.kernels = std::move(kernels_);
  }

private:
  bool extend(Stretch &stretch) const {
    Kernel kernel = program_.kernels[stretch.end];
    if (kernel.rank() < 2 || kernel.extents[0].bounds().lowest < 1 ||
        kernel.extents[0].bounds().highest < 2 || std::holds_alternative<Sequence>(kernel.form) ||
        (stretch.end > stretch.first && kernel.extents[0] != stretch.batch) ||
        !suitsOneSample(kernel, stretch))
      return false;
    std::set<BufferId> stored;
    for (const Store &store : kernel.stores)
      stored.insert(store.buffer);
    bool keepsToItsSample = true;
    changeIndices(kernel, [&](BufferId id, Exprs &index) {
      if (stored.contains(id) || stretch.written.contains(id))
        keepsToItsSample &= program_.buffer(id).role <= BufferRole::Temporary && !index.empty() &&
                            index[0] == Expr::axis(0, kernel.extents[0]);
    });
    if (!keepsToItsSample)
      return false;
    stretch.batch = kernel.extents[0];
    stretch.written.merge(stored);
    return true;
  }

  bool suitsOneSample(const Kernel &kernel, const Stretch &stretch) const {
    const auto *contraction = std::get_if<Contraction>(&kernel.form);
    if (!contraction)
      return true;
    // The whole batch's border would be filled again for each sample.
    BufferId input = contraction->input.buffer;
    if (hasBorder(program_.buffer(input).layout.border) && !stretch.written.contains(input))
      return false;
    Extents extents = typicalExtents(kernel.extents);
    int64_t rows = 1;
    for (int axis : ContractionAxes(kernel).rows)
      rows *= axis == 0 ? 1 : extents[axis];
    const Buffer &weights = program_.buffer(contraction->weights.buffer);
    return rows >= enoughRows || weights.layout.size * sizeOf(weights.kind) <= smallWeightBytes;
  }

  bool shrinks(const Stretch &stretch, BufferId id) const {
    const Buffer &buffer = program_.buffer(id);
    const std::vector<size_t> &users = users_[indexOf(id)];
    return stretch.written.contains(id) && buffer.role == BufferRole::Temporary &&
           users.front() >= stretch.first && users.back() < stretch.end &&
           buffer.layout.strides[0] * stretch.batch.bounds().highest == buffer.layout.size;
  }

  bool gains(const Stretch &stretch) const {
    return std::ranges::any_of(stretch.written, [&](BufferId id) {
      const Buffer &buffer = program_.buffer(id);
      int64_t bytes = buffer.layout.size * sizeOf(buffer.kind);
      return shrinks(stretch, id) && bytes >= leastBatchBytes &&
             bytes / stretch.batch.bounds().highest >= leastSampleBytes;
    });
  }

  void keep(size_t first, size_t end) {
    for (size_t position = first; position < end; ++position)
      kernels_.push_back(std::move(program_.kernels[position]));
  }

  void addLoop(const Stretch &stretch) {
    using enum Control::Action;
    // The control character keeps it apart from every name that a model would use.
    Dim sample = program_.sizes.emplace_back(Dim::symbol(concat("\x03", program_.sizes.size()),
                                                         {0, stretch.batch.bounds().highest - 1}));
    std::set<BufferId> shrunk = stretch.written;
    std::erase_if(shrunk, [&](BufferId id) { return !shrinks(stretch, id); });
    for (BufferId id : shrunk) {
      Buffer &buffer = program_.buffer(id);
      buffer.shape[0] = 1;
      buffer.layout.size = buffer.layout.strides[0].value();
    }
    for (size_t position = stretch.first; position < stretch.end; ++position)
      narrowToSample(program_.kernels[position], sample, shrunk);

    int label = nextLabel_++;
    Expr present = Expr::size(sample);
    kernels_.push_back({.form = Control{SetSize, Expr(), 0, sample}});
    kernels_.push_back({.form = Control{Label, Expr(), label}});
    keep(stretch.first, stretch.end);
    kernels_.push_back({.form = Control{SetSize, (present + 1) % stretch.batch, 0, sample}});
    kernels_.push_back({.form = Control{Jump, less(0, present), label}});
  }

  static void narrowToSample(Kernel &kernel, const Dim &sample, const std::set<BufferId> &shrunk) {
    Exprs axes = allAxesOf(kernel);
    axes[0] = Expr::size(sample);
    moveAxes(kernel, axes);
    kernel.extents[0] = 1;
    changeIndices(kernel, [&](BufferId id, Exprs &index) {
      if (shrunk.contains(id))
        index[0] = Expr();
    });
  }

  Program &program_;
  /// The positions of the kernels that use each buffer, in order.
  std::vector<std::vector<size_t>> users_;
  int nextLabel_ = 0;
  std::vector<Kernel> kernels_;
};

} // namespace

void loopOverSamples(Program &program) {
  // An observer is shown whole tensors.
  if (program.observed.empty())
    SampleLooper(program).run();
}

} // namespace qc::cpu
