#include "qc/Kernel/Passes.h"
#include "qc/Kernel/TileLoops.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

namespace qc {
namespace {

/// First fit from the bottom, so that the same few cache lines are used again and again.
class Arena {
public:
  explicit Arena(int64_t bottom) : bottom_(bottom), peak_(bottom) {}

  int64_t allocate(int64_t size) {
    int64_t offset = bottom_;
    for (auto [start, end] : taken_) {
      if (start - offset >= size)
        break;
      offset = end;
    }
    int64_t end = saturatingAdd(offset, size);
    taken_.emplace(offset, end);
    peak_ = std::max(peak_, end);
    return offset;
  }
  void release(int64_t offset) { taken_.erase(offset); }
  int64_t peak() const { return peak_; }

private:
  std::map<int64_t, int64_t> taken_;
  int64_t bottom_;
  int64_t peak_;
};

/// The first and the last kernel that needs a buffer's memory.
struct Lifetime {
  size_t first;
  size_t last;
};

std::vector<std::optional<Lifetime>> lifetimesOf(const Program &program) {
  std::vector<std::optional<Lifetime>> lifetimes(program.buffers.size());
  std::map<int, size_t> labels = labelPositions(program);
  std::vector<Lifetime> loops;
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    const Kernel &kernel = program.kernels[position];
    std::vector<BufferId> used = kernel.reads();
    for (const Store &store : kernel.stores)
      used.push_back(store.buffer);
    for (BufferId id : used) {
      std::optional<Lifetime> &lifetime = lifetimes[indexOf(id)];
      lifetime = Lifetime{lifetime ? lifetime->first : position, position};
      if (program.buffer(id).outlivesRun())
        lifetime = Lifetime{0, program.kernels.size() - 1};
    }
    const auto *control = std::get_if<Control>(&kernel.form);
    if (control && control->action == Control::Action::Jump && labels[control->label] < position)
      loops.push_back({labels[control->label], position});
  }
  // What enters or leaves a loop has to last through all of its rounds. Inner loops come first.
  for (const Lifetime &loop : loops)
    for (std::optional<Lifetime> &lifetime : lifetimes)
      if (lifetime && lifetime->first <= loop.last && lifetime->last >= loop.first &&
          (lifetime->first < loop.first || lifetime->last > loop.last))
        lifetime =
            Lifetime{std::min(lifetime->first, loop.first), std::max(lifetime->last, loop.last)};
  return lifetimes;
}

/// One tile's last kernel runs before the next tile's first, so a tile loop counts as one kernel.
void spanTileLoops(const Program &program, const std::vector<TileLoop> &loops,
                   std::vector<std::optional<Lifetime>> &lifetimes) {
  std::vector<const TileLoop *> around(program.kernels.size());
  for (const TileLoop &loop : loops) {
    std::fill(around.begin() + loop.first, around.begin() + loop.end, &loop);
    for (const auto &[id, offset] : loop.scratchOffsets)
      lifetimes[indexOf(id)].reset();
  }
  for (std::optional<Lifetime> &lifetime : lifetimes) {
    if (lifetime && around[lifetime->first])
      lifetime->first = around[lifetime->first]->first;
    if (lifetime && around[lifetime->last])
      lifetime->last = around[lifetime->last]->end - 1;
  }
}

} // namespace

Result<MemoryPlan> planMemory(const Program &program, const std::vector<TileLoop> *loops) {
  std::vector<std::vector<size_t>> starts(program.kernels.size());
  std::vector<std::vector<size_t>> ends(program.kernels.size());
  std::vector<std::optional<Lifetime>> lifetimes = lifetimesOf(program);
  if (loops)
    spanTileLoops(program, *loops, lifetimes);
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    const Buffer &buffer = program.buffers[id];
    if (!lifetimes[id] || !buffer.isInArena())
      continue;
    if (buffer.layout.size > limits::maxTensorElements)
      return unsupported(quote(buffer.name), " would take more than the limit of ",
                         limits::maxTensorElements, " elements");
    starts[lifetimes[id]->first].push_back(id);
    ends[lifetimes[id]->last].push_back(id);
  }

  MemoryPlan plan{.offsets = std::vector<int64_t>(program.buffers.size())};
  Arena arena(roundUp(std::ssize(program.sizes) * sizeof(int64_t) + 1, MemoryPlan::slack));
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    for (size_t id : starts[position]) {
      int64_t bytes = program.buffers[id].layout.size * sizeOf(program.buffers[id].kind);
      plan.offsets[id] =
          arena.allocate(roundUp(std::max<int64_t>(bytes, 1), MemoryPlan::alignment));
    }
    for (size_t id : ends[position])
      arena.release(plan.offsets[id]);
  }
  plan.size = saturatingAdd(arena.peak(), MemoryPlan::slack);
  return plan;
}

std::vector<std::vector<Observed>> observedAfterEachKernel(const Program &program) {
  std::vector<std::optional<size_t>> lastWriters(program.buffers.size());
  for (size_t position = 0; position < program.kernels.size(); ++position)
    for (const Store &store : program.kernels[position].stores)
      lastWriters[indexOf(store.buffer)] = position;
  std::vector<std::vector<Observed>> completed(program.kernels.size());
  for (const Observed &observed : program.observed)
    if (std::optional<size_t> writer = lastWriters[indexOf(observed.buffer)])
      completed[*writer].push_back(observed);
  return completed;
}

std::map<int, size_t> labelPositions(const Program &program) {
  std::map<int, size_t> positions;
  for (size_t position = 0; position < program.kernels.size(); ++position)
    if (const auto *control = std::get_if<Control>(&program.kernels[position].form);
        control && control->action == Control::Action::Label)
      positions[control->label] = position;
  return positions;
}

} // namespace qc
