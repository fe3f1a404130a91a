#include "Import/Spelling.h"

namespace qc::onnx {

std::string Spelling::freshName(std::string_view role) {
  return node_.state().names.fresh(qc::concat(node_.stem(), "_", role));
}

ValueId Spelling::operator()(std::string op, ValueIds operands, Attributes attributes) {
  return add({std::move(op), std::move(operands), std::move(attributes)});
}

ValueId Spelling::add(NodeSpec spec) {
  spec.resultNames.resize(std::max<size_t>(spec.resultNames.size(), 1));
  for (std::string &name : spec.resultNames)
    name = freshName(name.empty() ? spec.op : name);
  return builder_.node(std::move(spec));
}

ValueId Spelling::input(const std::string &role, Type type) {
  return builder_.input(freshName(role), std::move(type));
}

ValueId Spelling::constant(Tensor tensor) {
  return builder_.constant(std::move(tensor), freshName("constant"));
}

ValueId Spelling::size(const Dim &value) {
  return (*this)("Sizes", {}, {{"values", Shape{value}}, {"scalar", int64_t{1}}});
}

ValueId Spelling::positions(const Dim &count) {
  constexpr int64_t mostStored = 1 << 16; // A declared size costs the file nothing.
  if (count.isConstant() && count.value() <= mostStored)
    return constant(Tensor::of({count.value()}, axisRange(0, count.value())));
  return (*this)("Range", {}, {{"count", Shape{count}}});
}

ValueId Spelling::cast(ValueId x, ElemKind kind) {
  return type(x).kind() == kind ? x : add(castSpec(x, kind));
}

ValueId Spelling::transpose(ValueId x, Ints order) {
  return (*this)("Transpose", {x}, {{"perm", std::move(order)}});
}

ValueId Spelling::expand(ValueId x, Shape shape) {
  return (*this)("Expand", {x}, {{"shape", std::move(shape)}});
}

ValueId Spelling::concat(ValueIds parts, int64_t axis) {
  return parts.size() == 1 ? parts.front() : (*this)("Concat", std::move(parts), {{"axis", axis}});
}

ValueId Spelling::slice(ValueId x, size_t axis, const Dim &start, const Dim &count, int64_t step) {
  Shape sizes = shape(x);
  if (axis >= sizes.size())
    return keep(invalidInput("shape ", toString(sizes), " has no axis ", axis));
  if (start == 0 && count == sizes[axis] && step == 1)
    return x;
  Shape starts(sizes.size(), 0);
  Ints steps(sizes.size(), 1);
  starts[axis] = start;
  sizes[axis] = count;
  steps[axis] = step;
  return (*this)("Slice", {x}, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}});
}

Result<NodeSpec> Spelling::finish(ValueIds outputs) {
  QC_TRY(status());
  return node_.giveAll(std::move(outputs));
}

} // namespace qc::onnx
