// Looks rows up in a table that stays packed.
#include "Ops/Ops.h"
#include "qc/Graph/Builder.h"
#include "qc/Tensor/FusedRows.h"

namespace qc {
namespace {

ValueId firstColumns(Builder &b, ValueId x, int64_t count) {
  Shape sizes = joined(dropBack(b.type(x).shape(), 1), {count});
  return b.op(
      "Slice", {x},
      {{"starts", Shape(sizes.size())}, {"sizes", sizes}, {"steps", Ints(sizes.size(), 1)}});
}

/// Small integers are exact in float32, in which every runtime can divide them.
ValueId nibblesOf(Builder &b, ValueId bytes, const Shape &positions, const RowFormat &format) {
  ValueId each = b.reshape(bytes, joined(positions, {format.codeBytes(), 1}));
  ValueId shifted = b.op("Floor", {b.mul(each, b.constant(Tensor::of<float>({2}, {1, 0x1p-4F})))});
  ValueId above = b.mul(b.op("Floor", {b.mul(shifted, b.scalar(0x1p-4F))}), b.scalar(16));
  ValueId nibbles = b.reshape(b.sub(shifted, above), joined(positions, {2 * format.codeBytes()}));
  return format.columns % 2 == 0 ? nibbles : firstColumns(b, nibbles, format.columns);
}

ValueIds gatherFusedRows(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  RowFormat format{attributes.integer("columns"), attributes.integer("bits"),
                   attributes.integer("has_float16_scales") != 0 ? ElemKind::Float16
                                                                 : ElemKind::Float32};
  const Tensor *table = b.constantOf(operands[0]);
  if (!table || table->type().isQuantized())
    return {b.fail(unsupported("its table must be a constant of plain bytes"))};
  // ONNX cannot read bytes as a float, so the parameters become constants of their own.
  Result<RowParameters> parameters = parametersOfFusedRows(*table, format);
  if (!parameters)
    return {b.fail(parameters.error())};
  auto lookUp = [&](const Tensor &column, const std::string &name) {
    Tensor matrix = column.withType(column.type().withShape({column.size(), 1}));
    return b.op("Gather", {b.constant(matrix, name), operands[1]});
  };
  ValueId rows = b.op("Gather", operands);
  if (!b.status())
    return {rows};
  ValueId codes = b.op("Cast", {firstColumns(b, rows, format.codeBytes())}, {{"to", "float32"}});
  if (format.bits == 4)
    codes = nibblesOf(b, codes, b.type(operands[1]).shape(), format);
  ValueId above = b.mul(codes, lookUp(parameters->scales, "row_scales"));
  return {b.add(above, lookUp(parameters->minimums, "row_minimums"))};
}

} // namespace

OpDefs embeddingOps() {
  OpDef op{"GatherFusedRows",
           "the float32 values of a constant table of fused 8- or 4-bit rows, at the indices",
           2,
           2,
           {required("columns", 0), {"bits", 8}, {"has_float16_scales", 0}},
           QuantRule::Computes};
  op.expand = gatherFusedRows;
  return {op};
}

} // namespace qc
