// The families of the op table, and the checks that their shape rules share.
#pragma once

#include "NodeLowering.h"
#include "qc/Graph/Op.h"

namespace qc {

using OpDefs = std::vector<OpDef>;

OpDefs controlOps();
OpDefs convolutionOps();
OpDefs elementwiseOps();
OpDefs matrixOps();
OpDefs movementOps();
OpDefs normalizationOps();
OpDefs poolOps();
OpDefs reductionOps();
OpDefs resizeOps();

inline AttributeSpec required(std::string name, Attribute example) {
  return {std::move(name), std::move(example), true};
}

/// Every operand is float32.
Status checkFloat32(const NodeSignature &node);
Status checkSameKind(std::span<const Type> operands);
Status checkMinimumRank(const Type &type, int rank);
Status checkAxis(int64_t axis, const Type &type);
/// The list has `count` entries, each within `lowest` and the limit on a tensor's size.
Status checkList(std::string_view name, const Ints &list, size_t count, int64_t lowest);
Status checkChoice(const Attributes &attributes, const std::string &name,
                   std::initializer_list<std::string_view> choices);
/// `what` is a vector of this length.
Status checkVector(std::string_view what, const Type &type, const Dim &length);

/// NumPy's rule. Free dimensions are given the benefit of the doubt until they are bound.
Result<Shape> broadcastShapes(const Shape &a, const Shape &b);

/// The position along a dimension of `size` that element `at` of an operand of indices names.
/// Negative ones count from the end. One out of range ends the run, and is never followed.
Expr checkedIndex(NodeLowering &node, size_t operand, const Exprs &at, const Dim &size);

/// `items` without its first `count`.
template <typename T>
std::vector<T> dropFront(const std::vector<T> &items, size_t count) {
  return {items.begin() + count, items.end()};
}
template <typename T>
std::vector<T> dropBack(const std::vector<T> &items, size_t count) {
  return {items.begin(), items.end() - count};
}
template <typename T>
std::vector<T> joined(std::vector<T> front, const std::vector<T> &back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

} // namespace qc
