// Changes to kernels that passes and backends have in common.
#pragma once

#include "qc/Kernel/Kernel.h"

namespace qc {

/// Puts `value` of the accumulator in its place.
Expr substituteAccumulator(const Expr &root, const std::function<Expr(const Expr &)> &value);
Expr substituteAccumulator(const Expr &root, const Expr &value);

/// Lets `change` alter the index of each load, operand and store.
void changeIndices(Kernel &kernel, const std::function<void(BufferId, Exprs &)> &change);

/// One axis for each of the kernel's own, and then for each of its form's.
Exprs allAxesOf(const Kernel &kernel);
/// Puts `axes[i]` in the place of each axis i, in a contraction's operands too.
void moveAxes(Kernel &kernel, const Exprs &axes);

/// Adds those of the kernel's results that `names` lacks.
void addResultNames(std::vector<std::string> &names, const Kernel &kernel);

} // namespace qc
