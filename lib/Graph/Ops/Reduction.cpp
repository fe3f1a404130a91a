// Reductions over whole axes, and the softmaxes that are built from them.
#include "Ops/Rows.h"
#include "qc/Kernel/Math.h"

namespace qc {
namespace {

/// An operand's dimensions, split into those that stay and those that are reduced.
struct ReducedView {
  Shape kept;
  Shape reduced;
  Exprs operandIndex;
  bool isSpatial;
  bool isRow;

  ReducedView(const Shape &extents, const Ints &axes) {
    int keptCount = static_cast<int>(extents.size() - axes.size());
    for (int64_t dim = 0; dim < std::ssize(extents); ++dim) {
      bool isReduced = std::ranges::binary_search(axes, dim);
      Shape &group = isReduced ? reduced : kept;
      operandIndex.push_back(Expr::axis(group.size() + (isReduced ? keptCount : 0), extents[dim]));
      group.push_back(extents[dim]);
    }
    // A row is vectorized along its length. A spatial mean is not one: it runs across channels.
    // The sizes play no part, so that fixing a free dimension does not change the order of a sum.
    isSpatial = axes.size() > 1 && axes[0] == 2;
    isRow = !axes.empty() && axes.back() == std::ssize(extents) - 1 && !isSpatial;
  }

  Reduction reduction(ExprOp combine, const Expr &term) const {
    return {reduced, combine, term, isRow};
  }
};

Result<Types> inferReduce(const NodeSignature &node) {
  const Type &input = node.operands[0];
  const Ints &axes = node.attributes.integers("axes");
  QC_TRY(checkNotBool(input));
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end())
    return invalidInput("axes [", join(axes), "] do not ascend");
  Shape shape = input.shape();
  for (int64_t axis : Ints(axes.rbegin(), axes.rend())) {
    QC_TRY(checkAxis(axis, input));
    if (node.attributes.integer("keepdims") != 0)
      shape[axis] = 1;
    else
      shape.erase(shape.begin() + axis);
  }
  return Types{input.withShape(shape)};
}

/// Codes add up exactly, and faster than the values that they stand for.
void sumCodes(NodeLowering &node, const ReducedView &view,
              const std::function<Store(const Expr &)> &store) {
  using enum ElemKind;
  const Quantization &grid = node.operand(0).type.quantization();
  Expr code = node.program().load(node.operand(0).buffer, view.operandIndex);
  Expr count = Expr::size(elementCount(view.reduced));
  ElemKind kind = (count * UINT16_MAX).range().fits(Int32) ? Int32 : Int64;
  node.reduce(view.kept, view.reduction(ExprOp::Add, cast(kind, code)), [&](const Expr &sum) {
    return store(cast(Float32, sum - cast(kind, count) * grid.offsets[0]) * grid.scales[0]);
  });
}

/// Each row of an image is summed first, which the thread that made the row can do.
void sumByRows(NodeLowering &node, const Ints &axes,
               const std::function<Store(const Expr &)> &store) {
  ReducedView rows(node.shape(0), {axes.begin() + 1, axes.end()});
  Expr element = node.read(0, rows.operandIndex);
  BufferId sums = node.temporary("rows", element.kind(), rows.kept);
  node.reduce(rows.kept, {rows.reduced, ExprOp::Add, element, false},
              [&](const Expr &sum) { return Store{sums, axesOver(rows.kept), sum}; });
  ReducedView image(rows.kept, {axes[0]});
  node.reduce(image.kept,
              {image.reduced, ExprOp::Add, node.program().load(sums, image.operandIndex), false},
              store);
}

OpDef reduceOp(std::string name, std::string summary, ExprOp combine, bool divides = false) {
  auto lower = [=](NodeLowering &node) {
    const Ints &axes = node.attributes().integers("axes");
    ReducedView view(node.shape(0), axes);
    Exprs index = axesOver(view.kept);
    if (node.attributes().integer("keepdims") != 0)
      for (int64_t axis : axes)
        index.insert(index.begin() + axis, Expr());
    Expr count = Expr::size(elementCount(view.reduced));
    auto store = [&](const Expr &total) {
      return node.write(index, divides ? total / cast(total.kind(), count) : total);
    };
    const Type &type = node.operand(0).type;
    if (combine == ExprOp::Add && view.isRow && type.isQuantized() && !type.quantization().axis &&
        sizeOf(type.kind()) <= 2)
      sumCodes(node, view, store);
    else if (combine == ExprOp::Add && view.isSpatial)
      sumByRows(node, axes, store);
    else
      node.reduce(view.kept, view.reduction(combine, node.read(0, view.operandIndex)), store);
  };
  bool selects = combine == ExprOp::Min || combine == ExprOp::Max;
  return {std::move(name),
          std::move(summary),
          1,
          1,
          {required("axes", Ints()), {"keepdims", 1}},
          selects ? QuantRule::PassesThrough : QuantRule::Computes,
          inferReduce,
          lower};
}

Result<Types> inferSoftmax(const NodeSignature &node) {
  if (!isFloat(node.operands[0].kind()))
    return unsupported("it takes floats, not ", node.operands[0].kind());
  QC_TRY(checkAxis(node.attributes.integer("axis"), node.operands[0]));
  return node.operands;
}

void lowerSoftmax(NodeLowering &node) {
  int64_t axis = node.attributes().integer("axis");
  ReducedView view(node.shape(0), {axis});
  Program &program = node.program();
  auto reduceInto = [&](std::string_view purpose, ExprOp combine, const Expr &term) {
    BufferId buffer = node.temporary(purpose, term.kind(), view.kept);
    node.reduce(view.kept, view.reduction(combine, term),
                [&](const Expr &total) { return Store{buffer, axesOver(view.kept), total}; });
    return buffer;
  };
  // Subtracting the row's largest element keeps exp from overflowing.
  Expr element = node.read(0, view.operandIndex);
  BufferId largest = reduceInto("max", ExprOp::Max, element);
  Exprs all = node.resultAxes();
  Exprs row = all;
  row.erase(row.begin() + axis);
  Expr shifted = node.read(0, all) - program.load(largest, row);
  BufferId powers = node.temporary("exp", shifted.kind(), node.resultShape());
  node.add({.extents = node.resultShape(), .stores = {{powers, all, exp(shifted)}}});
  BufferId sum = reduceInto("sum", ExprOp::Add, program.load(powers, view.operandIndex));
  node.fill(node.node().is("Softmax") ? program.load(powers, all) / program.load(sum, row)
                                      : shifted - log(program.load(sum, row)));
}

} // namespace

OpDefs reductionOps() {
  return {
      reduceOp("ReduceSum", "the sum over axes", ExprOp::Add),
      reduceOp("ReduceMean", "the mean over axes", ExprOp::Add, true),
      reduceOp("ReduceProd", "the product over axes", ExprOp::Mul),
      reduceOp("ReduceMax", "the largest element over axes", ExprOp::Max),
      reduceOp("ReduceMin", "the smallest element over axes", ExprOp::Min),
      {"Softmax",
       "exp(x) over its sum along an axis",
       1,
       1,
       {required("axis", 0)},
       QuantRule::Computes,
       inferSoftmax,
       lowerSoftmax},
      {"LogSoftmax",
       "the logarithm of Softmax",
       1,
       1,
       {required("axis", 0)},
       QuantRule::Computes,
       inferSoftmax,
       lowerSoftmax},
  };
}

} // namespace qc
