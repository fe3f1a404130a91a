#include "IndexMaps.h"

#include <algorithm>

namespace qc {

std::optional<Exprs> invertStore(const Kernel &map, const Exprs &index, bool mayMerge) {
  Exprs axes(map.rank());
  for (size_t dim = 0; dim < index.size(); ++dim) {
    const Expr &written = map.stores[0].index[dim];
    Exprs merged = axesOver(map.extents);
    std::erase_if(merged, [&](const Expr &axis) {
      return axis.isConstant() || !written.usesAxis(axis.axisPosition());
    });
    Shape extents;
    for (const Expr &axis : merged)
      extents.push_back(axis.dim());
    if (!written.isConstant() &&
        (written != flattenIndex(merged, extents) || (merged.size() > 1 && !mayMerge)))
      return std::nullopt;
    Exprs parts = unflattenIndex(index[dim], extents);
    for (size_t i = 0; i < merged.size(); ++i)
      axes[merged[i].axisPosition()] = parts[i];
  }
  return axes;
}

std::optional<Exprs> invertReshape(const Kernel &map, const Shape &stored, const Exprs &index) {
  LinearIndex moved(flattenIndex(map.stores[0].index, stored));
  moved.add(flattenIndex(axesOver(map.extents), map.extents), -1);
  if (!isStatic(stored) || !moved.terms.empty() || moved.constant != 0)
    return std::nullopt;
  return unflattenIndex(flattenIndex(index, stored), map.extents);
}

std::vector<Access> readsOf(const Kernel &kernel) {
  std::vector<Access> reads;
  if (const auto *contraction = std::get_if<Contraction>(&kernel.form))
    for (const Contraction::Operand &operand : {contraction->input, contraction->weights})
      reads.emplace_back(operand.buffer, operand.index);
  forEachNode(kernel.expressions(), [&](const Expr &node) {
    if (node.op() == ExprOp::Load)
      reads.emplace_back(node.buffer(), node.operands());
  });
  return reads;
}

bool divides(const Exprs &index) {
  bool found = false;
  forEachNode(index, [&](const Expr &node) {
    found |= node.op() == ExprOp::Div || node.op() == ExprOp::Rem;
  });
  return found;
}

std::optional<size_t> dimFollowing(const Exprs &index, int axis) {
  auto moves = [&](const Expr &at) { return at.usesAxis(axis); };
  auto found = std::ranges::find_if(index, moves);
  if (std::ranges::count_if(index, moves) != 1 || LinearIndex(*found).strideAlong(axis) != 1)
    return std::nullopt;
  return found - index.begin();
}

} // namespace qc
