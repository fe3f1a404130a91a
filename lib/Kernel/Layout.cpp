#include "qc/Kernel/Layout.h"

#include "qc/Support/Arithmetic.h"

#include <algorithm>
#include <numeric>

namespace qc {

Layout Layout::make(const Extents &extents, std::optional<int> innermost, Border border) {
  std::vector<int> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  if (innermost)
    std::rotate(order.begin() + *innermost, order.begin() + *innermost + 1, order.end());
  border.before.resize(extents.size());
  border.after.resize(extents.size());

  Layout layout{.strides = Extents(extents.size()), .size = 1, .borderFill = border.fill};
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    layout.strides[*dim] = layout.size;
    layout.origin += border.before[*dim] * layout.size;
    layout.size *= border.before[*dim] + extents[*dim] + border.after[*dim];
  }
  return layout;
}

LinearIndex Layout::offsetOf(std::span<const Expr> index) const {
  LinearIndex offset;
  offset.constant = origin;
  for (size_t dim = 0; dim < index.size(); ++dim)
    offset.add(index[dim], strides[dim]);
  return offset;
}

std::vector<Layout::Run> Layout::borderRuns(const Extents &extents) const {
  if (size == product(extents))
    return {};
  std::vector<std::pair<int64_t, int64_t>> dims; // Stride and extent, innermost first.
  for (size_t dim = 0; dim < extents.size(); ++dim)
    dims.emplace_back(strides[dim], extents[dim]);
  std::ranges::sort(dims);

  int64_t rowLength = 1;
  Extents outerExtents;
  Extents outerStrides;
  for (auto [stride, extent] : dims) {
    if (stride == rowLength) {
      rowLength *= extent;
    } else {
      outerExtents.insert(outerExtents.begin(), extent);
      outerStrides.insert(outerStrides.begin(), stride);
    }
  }

  std::vector<Run> runs;
  int64_t covered = 0;
  Extents row(outerExtents.size());
  do {
    int64_t start = std::inner_product(row.begin(), row.end(), outerStrides.begin(), origin);
    if (start > covered)
      runs.push_back({covered, start - covered});
    covered = start + rowLength;
  } while (nextIndex(row, outerExtents));
  if (size > covered)
    runs.push_back({covered, size - covered});
  return runs;
}

} // namespace qc
