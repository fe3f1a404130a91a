// Removes a code's way through floats and back, which is how a model gives out its raw codes.
#pragma once

#include "qc/Kernel/Expr.h"

namespace qc::cpu {

/// The same value. Each shortcut is proven by trying all the codes.
Expr withoutRoundTrips(const Expr &root);

} // namespace qc::cpu
