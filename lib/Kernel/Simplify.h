// What Expr works out about an operation before it makes a node for it.
#pragma once

#include "qc/Kernel/Expr.h"

namespace qc {

Range rangeOfConstant(ElemKind kind, Scalar value);
Range rangeOfOperation(ExprOp op, ElemKind kind, const Exprs &operands);

/// A simpler expression with the same result for every input, if one is known.
std::optional<Expr> simplify(ExprOp op, ElemKind kind, const Exprs &operands);

} // namespace qc
