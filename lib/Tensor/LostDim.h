// Each node of a model can double a size's formula. One that outgrows these limits is lost: like
// NaN, it spreads to all that is computed from it and equals nothing, and Type::verify refuses it.
#pragma once

#include "qc/Tensor/Dim.h"

namespace qc {

/// In names, numbers and operations.
inline constexpr int64_t maxFormulaSize = 1 << 16;
/// Of operations within operations, where a sum of n terms counts n.
inline constexpr int64_t maxFormulaDepth = 512;

inline bool isLost(const Dim &dim) { return dim != dim; } // NOLINT(misc-redundant-expression)

} // namespace qc
