#include "qc/Kernel/Layout.h"

#include "qc/Support/Arithmetic.h"

#include <algorithm>
#include <numeric>

namespace qc {

Layout Layout::dense(const Shape &shape) {
  Layout layout = fixed(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim)
    layout.strides[dim] = elementCount(std::span(shape).subspan(dim + 1));
  return layout;
}

Layout Layout::fixed(const Shape &shape, std::optional<int> innermost, Border border) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (innermost)
    std::rotate(order.begin() + *innermost, order.begin() + *innermost + 1, order.end());
  border.before.resize(shape.size());
  border.after.resize(shape.size());

  Extents capacity = capacityOf(shape);
  // Short rows in room of a round size would all fall on the same few cache sets.
  constexpr int64_t roundSize = 128;
  if (!order.empty() && !shape[order.back()].isConstant() &&
      capacity[order.back()] % roundSize == 0 && capacity[order.back()] > 0)
    capacity[order.back()] += roundSize / 8;
  Layout layout{.strides = Shape(shape.size()), .size = 1, .border = border};
  std::ranges::reverse(order);
  for (int dim : order) {
    layout.strides[dim] = layout.size;
    layout.origin = saturatingAdd(layout.origin, saturatingMul(border.before[dim], layout.size));
    int64_t length = saturatingAdd(capacity[dim], border.before[dim] + border.after[dim]);
    layout.size = saturatingMul(layout.size, length);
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

} // namespace qc
