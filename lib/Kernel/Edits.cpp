#include "qc/Kernel/Edits.h"

#include "qc/Kernel/Index.h"

#include <algorithm>

namespace qc {
namespace {

std::vector<Contraction::Operand *> operandsOf(Kernel &kernel) {
  if (auto *contraction = std::get_if<Contraction>(&kernel.form))
    return {&contraction->input, &contraction->weights};
  return {};
}

} // namespace

Expr substituteAccumulator(const Expr &root, const std::function<Expr(const Expr &)> &value) {
  if (!root.usesAccumulator())
    return root;
  return rebuild(root, [&](const Expr &node) {
    return node.op() == ExprOp::Accumulator ? value(node) : node;
  });
}

Expr substituteAccumulator(const Expr &root, const Expr &value) {
  return substituteAccumulator(root, [&](const Expr &) { return value; });
}

void changeIndices(Kernel &kernel, const std::function<void(BufferId, Exprs &)> &change) {
  kernel.changeExpressions([&](const Expr &expr) {
    return rebuild(expr, [&](const Expr &node) {
      if (node.op() != ExprOp::Load)
        return node;
      Exprs index = node.operands();
      change(node.buffer(), index);
      return Expr::load(node.buffer(), node.kind(), node.range(), index);
    });
  });
  for (Contraction::Operand *operand : operandsOf(kernel))
    change(operand->buffer, operand->index);
  for (Store &store : kernel.stores)
    change(store.buffer, store.index);
}

Exprs allAxesOf(const Kernel &kernel) {
  Exprs axes = axesOver(kernel.extents);
  std::ranges::copy(axesOver(kernel.reducedExtents(), kernel.rank()), std::back_inserter(axes));
  return axes;
}

void moveAxes(Kernel &kernel, const Exprs &axes) {
  kernel = withAxes(std::move(kernel), axes);
  for (Contraction::Operand *operand : operandsOf(kernel))
    operand->index = substituteAxes(operand->index, axes);
}

void addResultNames(std::vector<std::string> &names, const Kernel &kernel) {
  for (const std::string &name : kernel.results)
    if (std::ranges::find(names, name) == names.end())
      names.push_back(name);
}

} // namespace qc
