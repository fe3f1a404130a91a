#include "Trimming.h"

#include "IndexMaps.h"
#include "qc/Kernel/Edits.h"
#include "qc/Kernel/TileLoops.h"

#include <algorithm>

namespace qc {
namespace {

/// A smaller saving may not make up for the fusions that it prevents.
constexpr int64_t leastSaving = 4;

/// Weights are packed whole, and a window has its border worked out already.
bool mayShorten(const Kernel &kernel, int axis) {
  const auto *contraction = std::get_if<Contraction>(&kernel.form);
  if (!contraction)
    return !std::holds_alternative<Sequence>(kernel.form);
  return contraction->extents.size() == 1 &&
         std::ranges::count(ContractionAxes(kernel).rows, axis) != 0;
}

/// The kernel's axis that alone runs along a dimension of its store, and along no other.
std::optional<int> axisAlong(const Kernel &kernel, size_t dim) {
  const Exprs &index = kernel.stores[0].index;
  if (index[dim].op() != ExprOp::Axis || dimFollowing(index, index[dim].axisPosition()) != dim)
    return std::nullopt;
  return index[dim].axisPosition();
}

class Trimmer {
public:
  explicit Trimmer(Program &program)
      : program_(program), uses_(program), wanted_(program.buffers.size()) {}

  void run() {
    for (size_t position = program_.kernels.size(); position-- > 0;) {
      Kernel &kernel = program_.kernels[position];
      if (kernel.stores.size() == 1)
        trim(kernel);
      for (const auto &[buffer, index] : readsOf(kernel))
        want(buffer, index);
    }
    for (Kernel &kernel : program_.kernels)
      if (!starts_.empty())
        changeIndices(kernel, [&](BufferId id, Exprs &index) { followMove(id, index); });
  }

private:
  void want(BufferId buffer, const Exprs &index) {
    std::vector<Range> &box = wanted_[indexOf(buffer)];
    for (size_t dim = 0; dim < index.size(); ++dim) {
      if (dim == box.size())
        box.push_back(index[dim].range());
      box[dim] = box[dim].merged(index[dim].range());
    }
  }

  void trim(Kernel &kernel) {
    BufferId id = kernel.stores[0].buffer;
    Buffer &buffer = program_.buffer(id);
    bool isObserved = uses_.lastReaders[indexOf(id)] == program_.kernels.size();
    if (buffer.role != BufferRole::Temporary || uses_.storeCounts[indexOf(id)] != 1 || isObserved)
      return;
    const std::vector<Range> &box = wanted_[indexOf(id)];
    for (size_t dim = 0; dim < box.size(); ++dim) {
      std::optional<int> axis = axisAlong(kernel, dim);
      if (!axis || kernel.extents[*axis] != buffer.shape[dim])
        continue;
      auto [shortest, longest] = buffer.shape[dim].bounds();
      if (!box[dim].isWithin(0, static_cast<double>(shortest - 1)))
        continue;
      auto start = static_cast<int64_t>(box[dim].lowest);
      int64_t length = static_cast<int64_t>(box[dim].highest) - start + 1;
      if (length < 1 || length > longest / leastSaving || !mayShorten(kernel, *axis))
        continue;
      shorten(kernel, *axis, start, length);
      buffer.shape[dim] = length;
      buffer.layout = Layout::fixed(buffer.shape);
      if (start != 0)
        starts_[id].emplace(dim, start);
    }
  }

  static void shorten(Kernel &kernel, int axis, int64_t start, int64_t length) {
    kernel.extents[axis] = length;
    Exprs axes = allAxesOf(kernel);
    axes[axis] = axes[axis] + start;
    moveAxes(kernel, axes);
  }

  void followMove(BufferId buffer, Exprs &index) const {
    if (auto starts = starts_.find(buffer); starts != starts_.end())
      for (auto [dim, start] : starts->second)
        index[dim] = index[dim] - start;
  }

  Program &program_;
  BufferUses uses_;
  /// By buffer: the positions that are read along each dimension.
  std::vector<std::vector<Range>> wanted_;
  /// Where what is left of a buffer began, by dimension.
  std::map<BufferId, std::map<size_t, int64_t>> starts_;
};

} // namespace

void trimToWhatIsRead(Program &program) { Trimmer(program).run(); }

} // namespace qc
