#include "qc/Kernel/Kernel.h"

#include "qc/Kernel/Index.h"

#include <algorithm>

namespace qc {

Expr Reduction::identity() const {
  ElemKind kind = term.kind();
  if (combine == ExprOp::Add || combine == ExprOp::Mul)
    return Expr::number(kind, combine == ExprOp::Mul ? 1 : 0);
  bool isMax = combine == ExprOp::Max;
  if (isFloat(kind))
    return Expr::number(kind, isMax ? Range::full(kind).lowest : Range::full(kind).highest);
  int64_t highest = kind == ElemKind::UInt64 ? -1 : highestOf(kind);
  return Expr::constant(kind, {.integer = isMax ? lowestOf(kind) : highest});
}

Shape Kernel::reducedExtents() const {
  if (const auto *reduction = std::get_if<Reduction>(&form))
    return reduction->extents;
  if (const auto *contraction = std::get_if<Contraction>(&form))
    return contraction->extents;
  return {};
}

Exprs Kernel::expressions() const {
  Exprs all;
  if (const auto *reduction = std::get_if<Reduction>(&form))
    all.push_back(reduction->term);
  if (const auto *control = std::get_if<Control>(&form))
    all.push_back(control->value);
  for (const Store &store : stores) {
    all.insert(all.end(), store.index.begin(), store.index.end());
    all.push_back(store.value);
  }
  return all;
}

void Kernel::changeExpressions(const std::function<Expr(const Expr &)> &change) {
  if (auto *reduction = std::get_if<Reduction>(&form))
    reduction->term = change(reduction->term);
  if (auto *control = std::get_if<Control>(&form))
    control->value = change(control->value);
  for (Store &store : stores) {
    std::ranges::transform(store.index, store.index.begin(), change);
    store.value = change(store.value);
  }
}

std::vector<BufferId> Kernel::reads() const {
  std::vector<BufferId> buffers;
  if (const auto *contraction = std::get_if<Contraction>(&form))
    buffers = {contraction->input.buffer, contraction->weights.buffer};
  forEachNode(expressions(), [&](const Expr &node) {
    if (node.op() == ExprOp::Load)
      buffers.push_back(node.buffer());
  });
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

Error Kernel::failure() const {
  bool usesSize = false;
  forEachNode(expressions(), [&](const Expr &node) { usesSize |= node.op() == ExprOp::Size; });
  return {usesSize && reads().empty() ? ErrorKind::Unsupported : ErrorKind::InvalidInput, name};
}

Extents typicalExtents(const Shape &shape) {
  constexpr int64_t typicalLength = 128;
  Extents extents;
  for (const Dim &dim : shape) {
    auto [lowest, highest] = dim.bounds();
    int64_t guess = extents.empty() && dim.parts().form == Dim::Form::Symbol ? 1 : typicalLength;
    extents.push_back(std::max<int64_t>({std::min(guess, highest), lowest, 1}));
  }
  return extents;
}

Kernel withAxes(Kernel kernel, const Exprs &axes) {
  kernel.changeExpressions([&](const Expr &expr) { return substituteAxes(expr, axes); });
  return kernel;
}

Dim mergeAxes(const Kernel &kernel, const std::vector<int> &group, int position, Exprs &axes) {
  Shape extents;
  for (int axis : group)
    extents.push_back(kernel.extents[axis]);
  Exprs parts = unflattenIndex(Expr::axis(position, elementCount(extents)), extents);
  for (size_t i = 0; i < group.size(); ++i)
    axes[group[i]] = parts[i];
  return elementCount(extents);
}

ContractionAxes::ContractionAxes(const Kernel &kernel) {
  const auto &contraction = std::get<Contraction>(kernel.form);
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    auto moves = [&](const Contraction::Operand &operand) {
      return std::ranges::any_of(operand.index, [&](const Expr &at) { return at.usesAxis(axis); });
    };
    if (kernel.extents[axis] == 1)
      continue;
    if (!moves(contraction.weights)) {
      rows.push_back(axis);
    } else if (moves(contraction.input)) {
      groups.push_back(axis);
    } else {
      if (column)
        groups.push_back(*column);
      column = axis;
    }
  }
}

std::optional<int> ContractionAxes::channel() const {
  return column || groups.empty() ? column : groups.back();
}

} // namespace qc
