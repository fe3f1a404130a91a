// Gives each buffer of a program its place in one arena.
#include "qc/Kernel/Passes.h"
#include "qc/Kernel/TileLoops.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Support/Limits.h"

namespace qc {
namespace {

/// First fit from the bottom, so that the same few cache lines are used again and again.
class Arena {
public:
  explicit Arena(int64_t bottom) : top_(bottom), peak_(bottom) {}

  int64_t allocate(int64_t size) {
    int64_t offset = top_;
    // However many gaps there are, they have few different sizes.
    for (auto gap = bySize_.lower_bound({size, 0}); gap != bySize_.end();
         gap = bySize_.lower_bound({gap->first + 1, 0}))
      offset = std::min(offset, gap->second);
    if (offset == top_)
      top_ = saturatingAdd(top_, size);
    else if (int64_t left = takeGap(offset) - size; left > 0)
      addGap(offset + size, left);
    peak_ = std::max(peak_, top_);
    return offset;
  }

  /// In the order of their offsets. They may overlap.
  void reserve(int64_t offset, int64_t size) {
    if (offset > top_)
      addGap(top_, offset - top_);
    peak_ = top_ = std::max(top_, saturatingAdd(offset, size));
  }

  void release(int64_t offset, int64_t size) {
    if (gaps_.contains(offset + size))
      size += takeGap(offset + size);
    if (auto above = gaps_.lower_bound(offset); above != gaps_.begin())
      if (auto [start, length] = *std::prev(above); start + length == offset) {
        offset = start;
        size += takeGap(start);
      }
    if (offset + size == top_)
      top_ = offset;
    else
      addGap(offset, size);
  }

  int64_t peak() const { return peak_; }

private:
  void addGap(int64_t offset, int64_t size) {
    gaps_.emplace(offset, size);
    bySize_.emplace(size, offset);
  }

  int64_t takeGap(int64_t offset) {
    int64_t size = gaps_.extract(offset).mapped();
    bySize_.erase({size, offset});
    return size;
  }

  /// The size of each free stretch below the top, by its offset. No two touch.
  std::map<int64_t, int64_t> gaps_;
  std::set<std::pair<int64_t, int64_t>> bySize_;
  int64_t top_;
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
  std::vector<std::vector<Lifetime>> loopsAround(program.kernels.size());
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
      for (size_t first = labels[control->label], inside = first; inside <= position; ++inside)
        loopsAround[inside].push_back({first, position});
  }
  // What enters or leaves a loop has to last through all of its rounds. Inner loops come first.
  for (std::optional<Lifetime> &lifetime : lifetimes) {
    if (!lifetime)
      continue;
    for (size_t end : {lifetime->first, lifetime->last})
      for (const Lifetime &loop : loopsAround[end])
        if (lifetime->first < loop.first || lifetime->last > loop.last)
          lifetime =
              Lifetime{std::min(lifetime->first, loop.first), std::max(lifetime->last, loop.last)};
  }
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

struct Tenant {
  size_t id;
  int64_t bytes;
  Lifetime lifetime;
};

void placeInOrderOfUse(const std::vector<Tenant> &tenants, size_t kernelCount, MemoryPlan &plan) {
  std::vector<std::vector<const Tenant *>> starts(kernelCount);
  std::vector<std::vector<const Tenant *>> ends(kernelCount);
  for (const Tenant &tenant : tenants) {
    starts[tenant.lifetime.first].push_back(&tenant);
    ends[tenant.lifetime.last].push_back(&tenant);
  }
  Arena arena(plan.size);
  for (size_t position = 0; position < kernelCount; ++position) {
    for (const Tenant *tenant : starts[position])
      plan.offsets[tenant->id] = arena.allocate(tenant->bytes);
    for (const Tenant *tenant : ends[position])
      arena.release(plan.offsets[tenant->id], tenant->bytes);
  }
  plan.size = arena.peak();
}

/// A small buffer cannot then keep a large one out of a gap. The time is quadratic.
void placeLargestFirst(std::vector<Tenant> tenants, MemoryPlan &plan) {
  std::ranges::sort(tenants, {},
                    [](const Tenant &each) { return std::pair(-each.bytes, each.id); });
  int64_t bottom = plan.size;
  for (auto tenant = tenants.begin(); tenant != tenants.end(); ++tenant) {
    std::set<std::pair<int64_t, int64_t>> taken;
    for (const Tenant &placed : std::span(tenants.begin(), tenant))
      if (placed.lifetime.first <= tenant->lifetime.last &&
          tenant->lifetime.first <= placed.lifetime.last)
        taken.emplace(plan.offsets[placed.id], placed.bytes);
    Arena arena(bottom);
    for (auto [offset, bytes] : taken)
      arena.reserve(offset, bytes);
    plan.offsets[tenant->id] = arena.allocate(tenant->bytes);
    plan.size = std::max(plan.size, arena.peak());
  }
}

} // namespace

Result<MemoryPlan> planMemory(const Program &program, const std::vector<TileLoop> *loops) {

  std::vector<std::optional<Lifetime>> lifetimes = lifetimesOf(program);
  if (loops)
    spanTileLoops(program, *loops, lifetimes);
  std::vector<Tenant> tenants;
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    const Buffer &buffer = program.buffers[id];
    if (!lifetimes[id] || !buffer.isInArena())
      continue;
    if (buffer.layout.size > limits::maxTensorElements)
      return unsupported(quote(buffer.name), " would take more than the limit of ",
                         limits::maxTensorElements, " elements");
    int64_t bytes = std::max<int64_t>(buffer.layout.size * sizeOf(buffer.kind), 1);
    tenants.push_back({id, roundUp(bytes, MemoryPlan::alignment), *lifetimes[id]});
  }

  MemoryPlan plan{std::vector<int64_t>(program.buffers.size()),
                  roundUp(std::ssize(program.sizes) * sizeof(int64_t) + 1, MemoryPlan::slack)};
  MemoryPlan packed = plan;
  placeInOrderOfUse(tenants, program.kernels.size(), plan);
  if (constexpr size_t mostPacked = 1000; tenants.size() <= mostPacked) {
    placeLargestFirst(tenants, packed);
    // The first plan is kinder to the caches, which is worth a little memory.
    if (packed.size < plan.size - plan.size / 16)
      plan = std::move(packed);
  }
  plan.size = saturatingAdd(plan.size, MemoryPlan::slack);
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
