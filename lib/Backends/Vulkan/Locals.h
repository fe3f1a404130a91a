// Lets expressions name the elements of a shader function's own arrays, as loads of no real buffer.
#pragma once

#include "qc/Kernel/Expr.h"

namespace qc::vulkan {

inline constexpr BufferId sumsArray{-1};
inline constexpr BufferId factorsArray{-2};

/// sums[position]: a result of the kernel's reduction or contraction, or a part of one.
inline Expr partial(int position, ElemKind kind, const Range &range) {
  return Expr::load(sumsArray, kind, range, {Expr::index(position)});
}
inline Expr partial(int position, ElemKind kind) {
  return partial(position, kind, Range::full(kind));
}

/// factors[position], of which nothing is known.
inline Expr factor(int position, ElemKind kind) {
  return Expr::load(factorsArray, kind, Range::full(kind), {Expr::index(position)});
}

inline bool isPartial(const Expr &load) { return load.buffer() == sumsArray; }
inline bool isLocal(const Expr &load) { return isPartial(load) || load.buffer() == factorsArray; }

} // namespace qc::vulkan
