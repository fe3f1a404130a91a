#include "Ops/Rows.h"

#include "qc/Kernel/Math.h"
#include "qc/Support/Arithmetic.h"

namespace qc {
namespace {

using enum ElemKind;

Sequence sequenceAlong(const Shape &domain, int64_t axis) {
  Sequence sequence;
  for (int other = 0; other < std::ssize(domain); ++other)
    if (other != axis)
      sequence.independentAxes.push_back(other);
  return sequence;
}

/// A merge sort from the bottom up, in which a merge stops after `count` elements. Each round reads
/// one plane of positions and writes the other.
class RowSorter {
public:
  RowSorter(NodeLowering &node, Shape rows, const Dim &length, const Dim &count, bool descends)
      : node_(node), rows_(std::move(rows)), length_(length), count_(count), descends_(descends),
        // The last merge of a round may write past the row's end.
        positions_(node.temporary("order", Int64, joined(joined({2}, rows_), {length + count}),
                                  BufferRole::Variable)) {}

  /// Returns the plane that holds the result.
  Expr sort(const RowElement &key) {
    Shape domain = joined(rows_, {length_});
    Exprs all = axesOver(domain);
    Expr value = key(dropBack(all, 1), all.back());
    keys_ = node_.temporary("keys", value.kind(), domain);
    node_.add({.extents = domain, .stores = {{keys_, all, value}}});
    node_.add({.extents = domain, .stores = {{positions_, joined({Expr()}, all), all.back()}}});

    GraphLowering &graph = node_.graph();
    int64_t longest = std::max<int64_t>(length_.bounds().highest, 1);
    Dim width = graph.newSize({1, saturatingMul(longest, 2)});
    Dim merges = graph.newSize({0, longest});
    graph.setSize(width, Expr::index(1));
    Expr rounds = graph.repeat(maxRounds, less(width, length_), [&](const Expr &round) {
      graph.setSize(merges, Expr::size(length_ + 2 * width - 1) / (2 * width));
      merge(round % 2, width, merges);
      graph.setSize(width, Expr::size(2 * width));
    });
    return rounds % 2;
  }

  Expr positionAt(const Expr &plane, const Exprs &row, const Expr &rank) const {
    auto inside = [&](const Expr &position) { return clampInside({&position, 1}, {length_})[0]; };
    return inside(node_.program().load(positions_, joined(joined({plane}, row), {inside(rank)})));
  }

private:
  static constexpr int64_t maxRounds = 64;

  /// Merges neighbouring runs of `width`. Each point takes one element.
  void merge(const Expr &plane, const Dim &width, const Dim &merges) {
    const Program &program = node_.program();
    Shape domain = joined(rows_, {merges, min(count_, 2 * width)});
    Exprs axes = axesOver(domain);
    Exprs row = dropBack(axes, 2);
    Expr start = axes[row.size()] * (2 * width);
    // How many elements each merge has taken from its left run.
    BufferId cursors = node_.temporary("cursor", Int64, dropBack(domain, 1), BufferRole::Variable);
    Expr fromLeft = select(equal(axes.back(), 0), 0, program.load(cursors, dropBack(axes, 1)));
    Expr fromRight = axes.back() - fromLeft;
    Expr left = positionAt(plane, row, start + fromLeft);
    Expr right = positionAt(plane, row, start + width + fromRight);
    Expr leftKey = program.load(keys_, joined(row, {left}));
    Expr rightKey = program.load(keys_, joined(row, {right}));
    Expr hasRight = less(fromRight, width) & less(start + width + fromRight, length_);
    Expr takesRight = hasRight & (lessEqual(width, fromLeft) |
                                  (descends_ ? less(leftKey, rightKey) : less(rightKey, leftKey)));
    node_.add(
        {.extents = domain,
         .form = sequenceAlong(domain, std::ssize(domain) - 1),
         .stores = {{positions_, joined(joined({1 - plane}, row), {start + axes.back()}),
                     select(takesRight, right, left)},
                    {cursors, dropBack(axes, 1), select(takesRight, fromLeft, fromLeft + 1)}}});
  }

  NodeLowering &node_;
  Shape rows_;
  Dim length_;
  Dim count_;
  bool descends_;
  BufferId positions_;

  BufferId keys_{};
};

} // namespace

Status checkNotBool(const Type &type) {
  if (type.kind() == Bool)
    return unsupported("it does not take operands of kind bool");
  return {};
}

Expr orderKey(const Expr &x) {
  if (!isFloat(x.kind()))
    return x;
  ElemKind kind = x.kind() == Float64 ? Int64 : Int32;
  Expr highest = Expr::constant(kind, {.integer = highestOf(kind)});
  Expr bits = bitcast(kind, x);
  return select(isNumber(x), select(less(bits, 0), 0 - (bits & highest), bits), highest);
}

BufferId reduceRows(NodeLowering &node, const Shape &rows, const Dim &length, ExprOp combine,
                    const RowElement &term) {
  Exprs row = axesOver(rows);
  Expr value = term(row, Expr::axis(std::ssize(rows), length));
  BufferId totals = node.temporary("row", value.kind(), rows);
  node.reduce(rows, {{length}, combine, value, true},
              [&](const Expr &total) { return Store{totals, row, total}; });
  return totals;
}

BufferId findExtremes(NodeLowering &node, const Shape &rows, const Dim &length, ExprOp extreme,
                      const RowElement &key, bool takesLast) {
  BufferId best = reduceRows(node, rows, length, extreme, key);
  return reduceRows(node, rows, length, takesLast ? ExprOp::Max : ExprOp::Min,
                    [&](const Exprs &row, const Expr &position) {
                      return select(equal(key(row, position), node.program().load(best, row)),
                                    position, takesLast ? Dim(0) : length - 1);
                    });
}

RowElement sortRows(NodeLowering &node, const Shape &rows, const Dim &length, const Dim &count,
                    const RowElement &key, bool descends) {
  RowSorter sorter(node, rows, length, count, descends);
  Expr plane = sorter.sort(key);
  return [=](const Exprs &row, const Expr &rank) { return sorter.positionAt(plane, row, rank); };
}

void runningTotals(
    NodeLowering &node, const Shape &domain, int64_t axis, bool isReversed,
    const std::function<Expr(const Exprs &)> &term,
    const std::function<Store(const Exprs &, const Expr &before, const Expr &after)> &store) {
  Exprs index = axesOver(domain);
  Expr isFirst = equal(index[axis], 0);
  if (isReversed)
    index[axis] = Expr::size(domain[axis] - 1) - index[axis];
  Expr value = term(index);
  Exprs row = without(index, axis);
  BufferId totals =
      node.temporary("total", value.kind(), without(domain, axis), BufferRole::Variable);
  Expr before = select(isFirst, 0, node.program().load(totals, row));
  node.add({.extents = domain,
            .form = sequenceAlong(domain, axis),
            .stores = {{totals, row, before + value}, store(index, before, before + value)}});
}

} // namespace qc
