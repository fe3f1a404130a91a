// A function of 8-bit codes, as a table of its results.
#include "Ops/Ops.h"

namespace qc {
namespace {

Result<Types> inferLookup(const NodeSignature &node) {
  const Tensor *table = node.constants[1];
  if (!table || table->type().shape() != Shape{256} || node.bodies.size() != 1)
    return invalidInput("it needs a constant table of 256 entries, and the function as its body");
  QC_TRY(checkFloat32(node));
  return Types{node.operands[0]};
}

void lowerLookup(NodeLowering &node) {
  const auto &[codes, type] = node.operand(0);
  if (!type.isQuantized() || sizeOf(type.kind()) != 1) {
    node.graph().fail(invalidInput("a Lookup reads 8-bit codes, not ", type));
    return;
  }
  Expr code = cast(ElemKind::Int64, node.program().load(codes, node.resultAxes()));
  Exprs entry = {code - Expr::index(lowestOf(type.kind()))};
  const Stored &table = node.operand(1);
  if (table.type.withShape(node.resultShape()) != node.result().type) {
    node.fill(node.read(1, entry));
    return;
  }
  node.add({.extents = node.resultShape(),
            .stores = {{node.result().buffer, node.resultAxes(),
                        node.program().load(table.buffer, entry)}}});
}

} // namespace

OpDefs lookupOps() {
  return {{"Lookup",
           "(codes, table): the entry for each 8-bit code, from the lowest on; the body is the "
           "function that the table holds",
           2,
           2,
           {},
           QuantRule::Computes,
           inferLookup,
           lowerLookup}};
}

} // namespace qc
