#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

namespace qc {
namespace {

/// First fit from the bottom, so that the same few cache lines are used again and again.
class Arena {
public:
  int64_t allocate(int64_t size) {
    int64_t offset = MemoryPlan::slack;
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
  int64_t peak_ = 0;
};

std::vector<std::optional<size_t>> lastWriters(const Program &program) {
  std::vector<std::optional<size_t>> last(program.buffers.size());
  for (size_t position = 0; position < program.kernels.size(); ++position)
    for (const Store &store : program.kernels[position].stores)
      last[indexOf(store.buffer)] = position;
  return last;
}

/// For each kernel, the temporaries that nothing needs after it.
std::vector<std::vector<size_t>> endsOfLife(const Program &program) {
  std::vector<std::optional<size_t>> lastUse = lastWriters(program);
  for (size_t position = 0; position < program.kernels.size(); ++position)
    for (BufferId buffer : program.kernels[position].reads())
      lastUse[indexOf(buffer)] = position;
  std::vector<std::vector<size_t>> ends(program.kernels.size());
  for (size_t buffer = 0; buffer < lastUse.size(); ++buffer)
    if (lastUse[buffer] && program.buffers[buffer].role == BufferRole::Temporary)
      ends[*lastUse[buffer]].push_back(buffer);
  return ends;
}

} // namespace

MemoryPlan planMemory(const Program &program) {
  constexpr int64_t unplaced = -1;
  MemoryPlan plan{.offsets = std::vector(program.buffers.size(), unplaced)};
  std::vector<std::vector<size_t>> ends = endsOfLife(program);
  Arena arena;
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    for (const Store &store : program.kernels[position].stores) {
      const Buffer &buffer = program.buffer(store.buffer);
      int64_t &offset = plan.offsets[indexOf(store.buffer)];
      if (buffer.role == BufferRole::Temporary && offset == unplaced)
        offset = arena.allocate(
            roundUp(buffer.layout.size * sizeOf(buffer.kind), MemoryPlan::alignment));
    }
    for (size_t buffer : ends[position])
      arena.release(plan.offsets[buffer]);
  }
  plan.size = saturatingAdd(arena.peak(), MemoryPlan::slack);
  return plan;
}

std::vector<std::vector<size_t>> observedAfterEachKernel(const Program &program) {
  std::vector<std::optional<size_t>> writers = lastWriters(program);
  std::vector<std::vector<size_t>> completed(program.kernels.size());
  for (size_t position = 0; position < program.observed.size(); ++position)
    if (std::optional<size_t> writer = writers[indexOf(program.observed[position])])
      completed[*writer].push_back(position);
  return completed;
}

} // namespace qc
