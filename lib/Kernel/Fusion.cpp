// Joins maps to the kernels before and after them.
#include "IndexMaps.h"
#include "Trimming.h"
#include "qc/Kernel/Edits.h"
#include "qc/Kernel/Passes.h"
#include "qc/Support/Arithmetic.h"

#include <algorithm>

namespace qc {
namespace {

/// These keep compile time, and the recursion over expressions, bounded on long chains.
constexpr int maxDepth = 160;
constexpr size_t maxStores = 6;
constexpr size_t maxResults = 256;

int depthOf(const Kernel &kernel) {
  int depth = 0;
  for (const Expr &expr : kernel.expressions())
    depth = std::max(depth, expr.depth());
  return depth;
}

Exprs loadsOf(const Kernel &kernel, BufferId buffer) {
  Exprs loads;
  forEachNode(kernel.expressions(), [&](const Expr &node) {
    if (node.op() == ExprOp::Load && node.buffer() == buffer)
      loads.push_back(node);
  });
  return loads;
}

const Store *storeTo(const Kernel &kernel, BufferId buffer) {
  auto store = std::ranges::find(kernel.stores, buffer, &Store::buffer);
  return store == kernel.stores.end() ? nullptr : &*store;
}

bool isMap(const Kernel &kernel) { return std::holds_alternative<Map>(kernel.form); }

bool isRemoved(const Kernel &kernel) {
  return kernel.stores.empty() && !std::holds_alternative<Control>(kernel.form);
}

/// Whether work must stay on its side of the kernel. A check need not hold anything back, since
/// kernels keep their indices in bounds even when it fails.
bool isBarrier(const Program &program, const Kernel &kernel) {
  if (const auto *control = std::get_if<Control>(&kernel.form))
    return control->action != Control::Action::Fail;
  return std::ranges::any_of(kernel.stores, [&](const Store &store) {
    return program.buffer(store.buffer).isRewritten();
  });
}

bool fitTogether(const Kernel &a, const Kernel &b) {
  return depthOf(a) + depthOf(b) <= maxDepth && a.results.size() + b.results.size() <= maxResults;
}

int64_t largestPointCount(const Shape &extents) { return product(capacityOf(extents)); }

bool isStreamedProduct(const Program &program, const Kernel &kernel) {
  const auto *contraction = std::get_if<Contraction>(&kernel.form);
  return contraction && !program.buffer(contraction->weights.buffer).contents &&
         contraction->extents.size() == 1 && ContractionAxes(kernel).column;
}

class Fusion {
public:
  explicit Fusion(Program &program)
      : program_(program), kernels_(program.kernels), writers_(program.buffers.size()),
        readers_(program.buffers.size()), isReducedLater_(program.buffers.size()) {
    size_t block = 0;
    for (size_t position = 0; position < kernels_.size(); ++position) {
      track(position, true);
      bool standsAlone = isBarrier(program, kernels_[position]);
      blocks_.push_back(block + standsAlone);
      block += standsAlone ? 2 : 0;
    }
    // An observer counts as a reader that no kernel can absorb.
    for (const Observed &observed : program.observed)
      readers_[indexOf(observed.buffer)].insert(kernels_.size());
  }

  void run() {
    for (size_t position = 0; position < kernels_.size(); ++position)
      if (isStreamedProduct(program_, kernels_[position]))
        for (auto operand : {&Contraction::input, &Contraction::weights})
          readInPlace(position, operand);
    for (size_t position = 0; position < kernels_.size(); ++position)
      if (isMap(kernels_[position]))
        readJoinedInPlace(position);
    dropUnreadStores();
    for (size_t position = 0; position < kernels_.size(); ++position)
      if (belongsInReduction(position, {}))
        isReducedLater_[indexOf(kernels_[position].stores[0].buffer)] = true;
      else if (isMap(kernels_[position]) && !isRemoved(kernels_[position]))
        mergeIntoProducer(position);
    for (size_t position = 0; position < kernels_.size(); ++position)
      if (canInline(position))
        inlineIntoReader(position);
    dropUnreadStores();
    reorder();
  }

private:
  void track(size_t position, bool isPresent) {
    auto update = [&](std::set<size_t> &kernels) {
      if (isPresent)
        kernels.insert(position);
      else
        kernels.erase(position);
    };
    const Kernel &kernel = kernels_[position];
    if (isRemoved(kernel))
      return;
    for (const Store &store : kernel.stores)
      update(writers_[indexOf(store.buffer)]);
    for (BufferId buffer : kernel.reads())
      update(readers_[indexOf(buffer)]);
  }

  template <typename Change>
  void edit(size_t position, Change change) {
    track(position, false);
    change(kernels_[position]);
    track(position, true);
  }

  bool isUnread(const Store &store) const {
    return program_.buffer(store.buffer).role == BufferRole::Temporary &&
           readers_[indexOf(store.buffer)].empty();
  }

  void dropUnreadStores(Kernel &kernel) const {
    std::erase_if(kernel.stores, [&](const Store &store) { return isUnread(store); });
  }

  void dropUnreadStores() {
    for (size_t position = kernels_.size(); position-- > 0;)
      if (std::ranges::any_of(kernels_[position].stores,
                              [&](const Store &store) { return isUnread(store); }))
        edit(position, [&](Kernel &kernel) { dropUnreadStores(kernel); });
  }

  bool hasOneWriter(BufferId buffer) const {
    const std::set<size_t> &writers = writers_[indexOf(buffer)];
    return program_.buffer(buffer).role == BufferRole::Temporary && writers.size() == 1 &&
           std::ranges::count(kernels_[*writers.begin()].stores, buffer, &Store::buffer) == 1;
  }

  std::optional<size_t> latestProducer(size_t position) const {
    std::optional<size_t> latest;
    for (BufferId buffer : kernels_[position].reads()) {
      const std::set<size_t> &writers = writers_[indexOf(buffer)];
      if (auto later = writers.lower_bound(position); later != writers.begin())
        latest = std::max(latest.value_or(0), *std::prev(later));
    }
    return latest;
  }

  /// Where `producer` writes everything that `map` reads from it, if the map reads each of those
  /// elements at its own position and they are all written together.
  std::optional<Exprs> sharedIndex(const Kernel &producer, const Kernel &map) const {
    std::optional<Exprs> shared;
    Exprs ownPosition = axesOver(map.extents);
    for (const Store &store : producer.stores)
      for (const Expr &load : loadsOf(map, store.buffer)) {
        if (!hasOneWriter(store.buffer) || program_.buffer(store.buffer).shape != map.extents ||
            load.operands() != ownPosition || shared.value_or(store.index) != store.index)
          return std::nullopt;
        shared = store.index;
      }
    return shared;
  }

  /// A square or a magnitude that is only reduced, of values that are stored anyway, would be one
  /// more tensor to write. It may take a few maps, whose results so far are `own`.
  bool belongsInReduction(size_t position, std::set<BufferId> own) const {
    constexpr size_t mostMaps = 3;
    const Kernel &map = kernels_[position];
    if (!canInline(position) || !std::ranges::all_of(map.reads(), [&](BufferId id) {
          return own.contains(id) || isReducedLater_[indexOf(id)] ||
                 readers_[indexOf(id)].size() > 1;
        }))
      return false;
    own.insert(map.stores[0].buffer);
    size_t reader = *readers_[indexOf(map.stores[0].buffer)].begin();
    return std::holds_alternative<Reduction>(kernels_[reader].form) ||
           (own.size() < mostMaps && belongsInReduction(reader, own));
  }

  /// Only the latest producer will do, since the map's other operands must be ready by then.
  void mergeIntoProducer(size_t position) {
    Kernel map = kernels_[position];
    std::optional<size_t> target = latestProducer(position);
    if (!target || blocks_[*target] != blocks_[position])
      return;
    const Kernel &producer = kernels_[*target];
    std::optional<Exprs> index = sharedIndex(producer, map);
    if (!index || producer.stores.size() >= maxStores || !fitTogether(producer, map))
      return;
    map.changeExpressions([&](const Expr &expr) {
      return rebuild(substituteAxes(expr, *index), [&](const Expr &node) {
        const Store *store = node.op() == ExprOp::Load ? storeTo(producer, node.buffer()) : nullptr;
        return store ? store->value : node;
      });
    });
    edit(position, [](Kernel &kernel) { kernel.stores.clear(); });
    edit(*target, [&](Kernel &kernel) {
      kernel.stores.insert(kernel.stores.end(), map.stores.begin(), map.stores.end());
      addResultNames(kernel.results, map);
      dropUnreadStores(kernel);
    });
  }

  /// Inlining must not repeat work: the reader has to load no more elements than the map makes.
  bool canInline(size_t position) const {
    const Kernel &map = kernels_[position];
    if (!isMap(map) || map.stores.size() != 1)
      return false;
    const Store &store = map.stores[0];
    const std::set<size_t> &readers = readers_[indexOf(store.buffer)];
    if (!hasOneWriter(store.buffer) || readers.size() != 1 || *readers.begin() == kernels_.size())
      return false;
    size_t target = *readers.begin();
    const Kernel &reader = kernels_[target];
    Exprs loads = loadsOf(reader, store.buffer);
    int64_t points = saturatingMul(largestPointCount(reader.extents),
                                   largestPointCount(reader.reducedExtents()));
    return blocks_[target] == blocks_[position] &&
           !std::holds_alternative<Contraction>(reader.form) && !loads.empty() &&
           saturatingMul(points, std::ssize(loads)) <= largestPointCount(map.extents) &&
           fitTogether(reader, map) && invertStore(map, loads[0].operands());
  }

  void inlineIntoReader(size_t position) {
    const Kernel &map = kernels_[position];
    const Store &store = map.stores[0];
    size_t target = *readers_[indexOf(store.buffer)].begin();
    edit(target, [&](Kernel &kernel) {
      std::vector<std::string> names = map.results;
      addResultNames(names, kernel);
      kernel.results = std::move(names);
      kernel.changeExpressions([&](const Expr &expr) {
        return rebuild(expr, [&](const Expr &node) {
          if (node.op() != ExprOp::Load || node.buffer() != store.buffer)
            return node;
          return substituteAxes(store.value, *invertStore(map, node.operands()));
        });
      });
    });
    edit(position, [](Kernel &kernel) { kernel.stores.clear(); });
  }

  /// Where the elements of an operand come from, if a map has only moved them.
  std::optional<Contraction::Operand> sourceOf(const Contraction::Operand &operand,
                                               size_t reader) const {
    if (!hasOneWriter(operand.buffer))
      return std::nullopt;
    size_t writer = *writers_[indexOf(operand.buffer)].begin();
    const Kernel &map = kernels_[writer];
    if (!isMap(map) || map.stores.size() != 1 || blocks_[writer] != blocks_[reader])
      return std::nullopt;
    const Expr &load = map.stores[0].value;
    std::optional<Exprs> axes = invertStore(map, operand.index, true);
    if (!axes)
      axes = invertReshape(map, program_.buffer(operand.buffer).shape, operand.index);
    if (!axes || load.op() != ExprOp::Load || Kernel{.stores = map.stores}.reads().size() != 1)
      return std::nullopt;
    const Buffer &source = program_.buffer(load.buffer());
    if (!source.isInArena() || source.isRewritten())
      return std::nullopt;
    return Contraction::Operand{load.buffer(), substituteAxes(load.operands(), *axes),
                                operand.offset};
  }

  /// Heads that are split off, transposed or repeated are the same elements under another index, so
  /// they need no copy.
  void readInPlace(size_t position, Contraction::Operand Contraction::*which) {
    Kernel trial = kernels_[position];
    Contraction::Operand &operand = std::get<Contraction>(trial.form).*which;
    std::optional<int> column = ContractionAxes(trial).column;
    while (std::optional<Contraction::Operand> source = sourceOf(operand, position)) {
      operand = *source;
      std::optional<size_t> depthDim = dimFollowing(operand.index, trial.rank());
      std::optional<size_t> columnDim = dimFollowing(operand.index, *column);
      bool isMatrix =
          depthDim && (which == &Contraction::input || (columnDim && columnDim != depthDim));
      if (isMatrix && ContractionAxes(trial).column == column)
        edit(position, [&](Kernel &kernel) { kernel = trial; });
    }
  }

  /// Moves that follow a Concat have no one producer to join. Where they add up to a plain index,
  /// as when channels are shuffled and split, the last reads the joined buffer itself.
  void readJoinedInPlace(size_t position) {
    constexpr int mostMoves = 4;
    Expr value = rebuild(kernels_[position].stores[0].value, [&](const Expr &load) {
      if (load.op() != ExprOp::Load)
        return load;
      std::optional<Contraction::Operand> source =
          sourceOf({load.buffer(), load.operands()}, position);
      for (int moves = 1; source && moves < mostMoves && hasOneWriter(source->buffer); ++moves)
        source = sourceOf(*source, position);
      bool isJoined =
          source && writers_[indexOf(source->buffer)].size() > 1 && !divides(source->index);
      return isJoined ? program_.load(source->buffer, source->index) : load;
    });
    if (value != kernels_[position].stores[0].value)
      edit(position, [&](Kernel &kernel) { kernel.stores[0].value = value; });
  }

  /// A large input is converted just before it is first needed, so that it is still in the cache.
  size_t placeOf(size_t position) const {
    constexpr int64_t manyPoints = 1 << 16;
    const Kernel &map = kernels_[position];
    if (!isMap(map) || largestPointCount(map.extents) < manyPoints ||
        std::ranges::any_of(map.reads(),
                            [&](BufferId id) { return program_.buffer(id).isInArena(); }))
      return position;
    size_t first = kernels_.size();
    for (const Store &store : map.stores)
      if (const std::set<size_t> &readers = readers_[indexOf(store.buffer)]; !readers.empty())
        first = std::min(first, *readers.begin());
    return first < kernels_.size() && first > position && blocks_[first] == blocks_[position]
               ? first
               : position;
  }

  void reorder() {
    std::vector<std::pair<size_t, size_t>> places;
    for (size_t position = 0; position < kernels_.size(); ++position)
      if (!isRemoved(kernels_[position]))
        places.emplace_back(placeOf(position), position);
    std::ranges::sort(places);
    std::vector<Kernel> kernels = std::exchange(kernels_, {});
    for (auto [place, position] : places)
      kernels_.push_back(std::move(kernels[position]));
  }

  Program &program_;
  std::vector<Kernel> &kernels_;
  std::vector<std::set<size_t>> writers_;
  std::vector<std::set<size_t>> readers_;
  std::vector<bool> isReducedLater_; // By buffer.
  std::vector<size_t> blocks_;       // Kernels between the same barriers have the same number.
};

} // namespace

void fuse(Program &program) {
  trimToWhatIsRead(program);
  Fusion(program).run();
}

} // namespace qc
