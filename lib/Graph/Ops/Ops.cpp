#include "Ops/Ops.h"

#include "qc/Support/Limits.h"

namespace qc {

OpDefs derivedOps();
OpDefs gridSampleOps();
OpDefs indexingOps();
OpDefs lookupOps();
OpDefs rankingOps();
OpDefs selectionOps();
OpDefs embeddingOps();
OpDefs transformerOps();

std::span<const OpDef> allOps() {
  static const OpDefs table = [] {
    OpDefs ops;
    for (auto family :
         {controlOps, derivedOps, gridSampleOps, indexingOps, rankingOps, selectionOps,
          convolutionOps, elementwiseOps, matrixOps, movementOps, normalizationOps, poolOps,
          reductionOps, resizeOps, embeddingOps, lookupOps, transformerOps})
      ops = joined(std::move(ops), family());
    std::ranges::sort(ops, {}, &OpDef::name);
    return ops;
  }();
  return table;
}

const OpDef *findOp(std::string_view name) {
  auto found = std::ranges::lower_bound(allOps(), name, {}, &OpDef::name);
  return found != allOps().end() && found->name == name ? &*found : nullptr;
}

Status checkFloat32(const NodeSignature &node) {
  for (const Type &operand : node.operands)
    if (operand.kind() != ElemKind::Float32)
      return unsupported("it takes float32 operands, not ", operand.kind());
  return {};
}

Status checkSameKind(std::span<const Type> operands) {
  for (const Type &operand : operands)
    if (operand.kind() != operands[0].kind())
      return invalidInput("its operands mix ", operands[0].kind(), " and ", operand.kind());
  return {};
}

Status checkMinimumRank(const Type &type, int rank) {
  if (type.rank() < rank)
    return invalidInput("an operand of shape ", toString(type.shape()), " needs rank ", rank,
                        " or more");
  return {};
}

Status checkAxis(int64_t axis, const Type &type) {
  if (axis < 0 || axis >= type.rank())
    return invalidInput("shape ", toString(type.shape()), " has no axis ", axis);
  return {};
}

Status checkList(std::string_view name, const Ints &list, size_t count, int64_t lowest) {
  if (list.size() != count)
    return invalidInput(name, " needs ", count, " entries, not ", list.size());
  for (int64_t entry : list)
    if (entry < lowest || entry > limits::maxTensorElements)
      return invalidInput(name, " cannot hold ", entry);
  return {};
}

Status checkChoice(const Attributes &attributes, const std::string &name,
                   std::initializer_list<std::string_view> choices) {
  if (std::ranges::find(choices, attributes.text(name)) == choices.end())
    return unsupported(name, " is ", quote(attributes.text(name)), ", not one of ", join(choices));
  return {};
}

Status checkVector(std::string_view what, const Type &type, const Dim &length) {
  if (type.rank() != 1 || !mayEqual(type.dim(0), length))
    return invalidInput(what, " has shape ", toString(type.shape()), ", not [", length, "]");
  return {};
}

Expr checkedIndex(NodeLowering &node, size_t operand, const Exprs &at, const Dim &size) {
  const Shape &shape = node.shape(operand);
  auto given = [&](const Exprs &index) { return cast(ElemKind::Int64, node.read(operand, index)); };
  Expr any = given(axesOver(shape));
  node.require(lessEqual(0 - size, any) & less(any, size), "an index is out of range", shape);
  // Evenly spaced constants become arithmetic.
  const std::optional<Tensor> &known = node.program().buffer(node.operand(operand).buffer).contents;
  Expr index = known ? node.lookUp(known->toVector<int64_t>(), flattenIndex(at, shape)) : given(at);
  return clampInside(Exprs{select(less(index, 0), index + size, index)}, {size})[0];
}

Result<Shape> broadcastShapes(const Shape &a, const Shape &b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape &shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim &dim = result[result.size() - shorter.size() + i];
    const Dim &other = shorter[i];
    if (dim == other || other == 1)
      continue;
    if (dim != 1 && dim.isConstant() && other.isConstant())
      return invalidInput("shapes ", toString(a), " and ", toString(b), " do not broadcast");
    if (dim == 1 || other.isConstant())
      dim = other;
    else if (!dim.isConstant())
      dim = max(dim, other);
  }
  return result;
}

} // namespace qc
