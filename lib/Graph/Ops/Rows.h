// Work along one axis of a tensor: ordering the elements of its rows.
#pragma once

#include "Ops/Ops.h"

namespace qc {

template <typename T>
std::vector<T> without(std::vector<T> items, int64_t position) {
  items.erase(items.begin() + position);
  return items;
}
template <typename T>
std::vector<T> inserted(std::vector<T> items, int64_t position,
                        const std::type_identity_t<T> &item) {
  items.insert(items.begin() + position, item);
  return items;
}

Status checkNotBool(const Type &type);

/// An integer that orders as `x` does. The two zeros are equal, and NaN is above every number.
Expr orderKey(const Expr &x);

/// An element of a row, by the row's index and its position there.
using RowElement = std::function<Expr(const Exprs &row, const Expr &position)>;

/// Adds a kernel that reduces each row, and returns a buffer of the shape `rows`.
BufferId reduceRows(NodeLowering &node, const Shape &rows, const Dim &length, ExprOp combine,
                    const RowElement &term);

/// A buffer with the first or last position in each row of its Min or Max integer key.
BufferId findExtremes(NodeLowering &node, const Shape &rows, const Dim &length, ExprOp extreme,
                      const RowElement &key, bool takesLast = false);

/// The positions of each row's `count` first elements in the order of their integer keys. Equal
/// keys keep their order. It takes time in proportion to length * log(count).
RowElement sortRows(NodeLowering &node, const Shape &rows, const Dim &length, const Dim &count,
                    const RowElement &key, bool descends);

/// Goes through `domain` in order, and gives `store` the sum of `term` before and after each point
/// of its row along `axis`. Both get the point's index.
void runningTotals(
    NodeLowering &node, const Shape &domain, int64_t axis, bool isReversed,
    const std::function<Expr(const Exprs &)> &term,
    const std::function<Store(const Exprs &, const Expr &before, const Expr &after)> &store);

} // namespace qc
