// ONNX's reductions, and the normalizations that are spelled with them.
#include "Import/Kinds.h"

#include <cmath>

namespace qc::onnx {
namespace {

/// The axes that a node reduces.
class Reducer {
public:
  Reducer(Ints axes, bool keepsDims) : axes_(std::move(axes)), keepsDims_(keepsDims) {
    std::ranges::sort(axes_);
  }
  static Result<Reducer> of(NodeImport &node) {
    int rank = node.type(0).rank();
    int since = node.op() == "ReduceSum" ? 13 : 18;
    Ints axes = QC_TRY(resolveAxes(QC_TRY(node.list("axes", since, 1)), rank));
    if (!node.integer("noop_with_empty_axes", 0) && axes.empty())
      axes = axisRange(0, rank);
    return Reducer(axes, node.integer("keepdims", 1) != 0);
  }

  ValueId operator()(Spelling &s, const std::string &op, ValueId x) const {
    return axes_.empty() ? s("Identity", {x})
                         : s(op, {x}, {{"axes", axes_}, {"keepdims", int64_t{keepsDims_}}});
  }
  Reducer keepingDims() const { return {axes_, true}; }

private:
  Ints axes_;
  bool keepsDims_;
};

ValueId sumOfMagnitudes(Spelling &s, const Reducer &reduce, ValueId x) {
  return reduce(s, "ReduceSum", s("Abs", {x}));
}

ValueId sumOfSquares(Spelling &s, const Reducer &reduce, ValueId x) {
  return reduce(s, "ReduceSum", s("Mul", {x, x}));
}

ValueId length(Spelling &s, const Reducer &reduce, ValueId x) {
  return s("Sqrt", {sumOfSquares(s, reduce, widened(s, x))});
}

ValueId logOfSum(Spelling &s, const Reducer &reduce, ValueId x) {
  return s("Log", {reduce(s, "ReduceSum", widened(s, x))});
}

/// Taking the largest element out first, where it is finite, keeps exp from overflowing.
ValueId logSumExp(Spelling &s, const Reducer &reduce, ValueId x) {
  x = widened(s, x);
  ValueId largest = reduce.keepingDims()(s, "ReduceMax", x);
  ValueId isFinite = s("Less", {s("Abs", {largest}), numberLike(s, x, INFINITY)});
  ValueId shift = s("Where", {isFinite, largest, numberLike(s, x, 0)});
  ValueId rest = logOfSum(s, reduce, s("Exp", {s("Sub", {x, shift})}));
  return s("Add", {rest, s.reshape(shift, s.shape(rest))});
}

template <ValueId (*Formula)(Spelling &, const Reducer &, ValueId)>
Result<NodeSpec> reduceBy(NodeImport &node) {
  Spelling s(node);
  ValueId total = Formula(s, QC_TRY(Reducer::of(node)), node.input(0));
  return s.finish({s.cast(total, node.type(0).kind())});
}

Result<NodeSpec> reduce(NodeImport &node) {
  Spelling s(node);
  ElemKind kind = node.type(0).kind();
  ValueId x = kind == ElemKind::Bool ? s.cast(node.input(0), ElemKind::Int32) : node.input(0);
  return s.finish({s.cast(QC_TRY(Reducer::of(node))(s, node.op(), x), kind)});
}

Result<NodeSpec> lpNormalization(NodeImport &node) {
  Reducer reduce({QC_TRY(resolveAxis(node.integer("axis", -1), node.type(0).rank()))}, true);
  int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2)
    return invalidInput("p is ", p, ", not 1 or 2");
  Spelling s(node);
  ValueId x = widened(s, node.input(0));
  ValueId norm = (p == 1 ? sumOfMagnitudes : length)(s, reduce, x);
  ValueId divisor =
      s("Where", {s("Equal", {norm, numberLike(s, x, 0)}), numberLike(s, x, 1), norm});
  return s.finish({s.cast(s("Div", {x, divisor}), node.type(0).kind())});
}

/// Normalizes the input, seen in the shape `view`, over the axes from 2 on. Then it applies the
/// scale and the bias, seen in the shape `parameters`.
Result<NodeSpec> standardize(NodeImport &node, const Shape &view, const Shape &parameters) {
  Spelling s(node);
  auto seenAs = [&](ValueId x, const Shape &shape) {
    return s.shape(x) == shape ? x : s.reshape(x, shape);
  };
  auto operand = [&](size_t position, const Shape &shape) {
    return widened(s, seenAs(node.input(position), shape));
  };
  Reducer reduce(axisRange(2, std::ssize(view)), true);
  ValueId x = operand(0, view);
  ValueId centered = s("Sub", {x, reduce(s, "ReduceMean", x)});
  ValueId variance = reduce(s, "ReduceMean", s("Mul", {centered, centered}));
  ValueId epsilon = numberLike(s, x, node.find<float>("epsilon").value_or(1e-5F));
  ValueId factor = s("Div", {operand(1, parameters), s("Sqrt", {s("Add", {variance, epsilon})})});
  ValueId y = s("Add", {s("Mul", {centered, factor}), operand(2, parameters)});
  return s.finish({seenAs(s.cast(y, node.type(0).kind()), node.shape(0))});
}

Result<NodeSpec> instanceNormalization(NodeImport &node) {
  const Shape &shape = node.shape(0);
  if (shape.size() < 3)
    return invalidInput("its input ", node.type(0), " has no spatial axis");
  Shape perChannel(shape.size() - 1, 1);
  perChannel.front() = shape[1];
  return standardize(node, shape, perChannel);
}

Result<NodeSpec> groupNormalization(NodeImport &node) {
  node.ignore({"stash_type"});
  int64_t groups = QC_TRY(node.require<int64_t>("num_groups"));
  Shape view = node.shape(0);
  if (view.size() < 2 || groups < 1 || !mayEqual(floorDiv(view[1], groups) * groups, view[1]))
    return invalidInput("its input ", node.type(0), " does not fall into ", groups, " groups");
  view[1] = floorDiv(view[1], groups);
  view.insert(view.begin() + 1, groups);
  // Before opset 21 a group has one scale and one bias.
  Shape parameters(view.size() - 1, 1);
  parameters[0] = groups;
  parameters[1] = node.opset() < 21 ? 1 : view[2];
  return standardize(node, view, parameters);
}

} // namespace

ImportRules reductionRules() {
  return {
      {"GroupNormalization", 3, groupNormalization},
      {"InstanceNormalization", 3, instanceNormalization},
      {"LpNormalization", 1, lpNormalization},
      {"ReduceL1", 1, reduceBy<sumOfMagnitudes>},
      {"ReduceL2", 1, reduceBy<length>},
      {"ReduceLogSum", 1, reduceBy<logOfSum>},
      {"ReduceLogSumExp", 1, reduceBy<logSumExp>},
      {"ReduceMax", 1, reduce},
      {"ReduceMean", 1, reduce},
      {"ReduceMin", 1, reduce},
      {"ReduceProd", 1, reduce},
      {"ReduceSum", 1, reduce},
      {"ReduceSumSquare", 1, reduceBy<sumOfSquares>},
  };
}

} // namespace qc::onnx
