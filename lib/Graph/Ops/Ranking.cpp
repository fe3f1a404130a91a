// Ops that go along a row in some order: its extremes, its running sum, and draws from it.
#include "Ops/Rows.h"

#include <bit>
#include <numbers>

namespace qc {
namespace {

using enum ElemKind;

Status checkRows(const NodeSignature &node) {
  QC_TRY(checkNotBool(node.operands[0]));
  return checkAxis(node.attributes.integer("axis"), node.operands[0]);
}

RowElement keysAlong(NodeLowering &node, int64_t axis) {
  return [&node, axis](const Exprs &row, const Expr &position) {
    return orderKey(node.read(0, inserted(row, axis, position)));
  };
}

Result<Types> inferArg(const NodeSignature &node) {
  QC_TRY(checkRows(node));
  int64_t axis = node.attributes.integer("axis");
  Shape rows = without(node.operands[0].shape(), axis);
  return Types{Type(Int64, node.attributes.integer("keepdims") ? inserted(rows, axis, 1) : rows)};
}

OpDef argOp(std::string name, std::string summary, ExprOp extreme) {
  auto lower = [extreme](NodeLowering &node) {
    int64_t axis = node.attributes().integer("axis");
    const Dim &length = node.shape(0)[axis];
    node.require(less(0, length), "its axis is empty");
    BufferId found =
        findExtremes(node, without(node.shape(0), axis), length, extreme, keysAlong(node, axis),
                     node.attributes().integer("select_last_index") != 0);
    Exprs index = node.resultAxes();
    node.fill(node.program().load(
        found, node.attributes().integer("keepdims") ? without(index, axis) : index));
  };
  return {std::move(name),
          std::move(summary),
          1,
          1,
          {{"axis", 0}, {"keepdims", 1}, {"select_last_index", 0}},
          QuantRule::Computes,
          inferArg,
          lower};
}

Result<Types> inferTopK(const NodeSignature &node) {
  QC_TRY(checkRows(node));
  const Shape &k = node.attributes.shape("k");
  Shape shape = node.operands[0].shape();
  Dim &length = shape[node.attributes.integer("axis")];
  if (k.size() != 1 || (k[0] - length - 1).isNonNegative())
    return invalidInput("k is ", toString(k), ", and a row has ", length, " elements");
  length = k[0];
  return Types{node.operands[0].withShape(shape), Type(Int64, shape)};
}

void lowerTopK(NodeLowering &node) {
  int64_t axis = node.attributes().integer("axis");
  const Dim &length = node.shape(0)[axis];
  const Dim &k = node.resultShape()[axis];
  node.require(lessEqual(0, k) & lessEqual(k, length), "k is more than a row has");
  RowElement sorted = sortRows(node, without(node.shape(0), axis), length, k, keysAlong(node, axis),
                               node.attributes().integer("largest") != 0);
  Exprs index = node.resultAxes();
  index[axis] = sorted(without(index, axis), index[axis]);
  node.fill(node.read(0, index));
  node.fill(index[axis], 1);
}

Result<Types> inferCumSum(const NodeSignature &node) {
  QC_TRY(checkRows(node));
  return node.operands;
}

void lowerCumSum(NodeLowering &node) {
  const Attributes &attributes = node.attributes();
  runningTotals(
      node, node.shape(0), attributes.integer("axis"), attributes.integer("reverse") != 0,
      [&](const Exprs &index) { return node.read(0, index); },
      [&](const Exprs &index, const Expr &before, const Expr &after) {
        return node.write(index, attributes.integer("exclusive") ? before : after);
      });
}

Result<Types> inferMultinomial(const NodeSignature &node) {
  const Type &input = node.operands[0];
  if (input.rank() != 2 || !isFloat(input.kind()))
    return invalidInput("its operand is ", input, ", not a matrix of floats");
  int64_t draws = node.attributes.integer("sample_size");
  QC_TRY(checkList("sample_size", {draws}, 1, 0));
  return Types{Type(Int64, {input.dim(0), draws})};
}

/// 2^30 * exp(-x) for x >= 0. It is worked out in integers, which no processor rounds otherwise.
Expr fixedPointDecay(const Expr &x) {
  constexpr int bits = 30;
  constexpr int64_t one = int64_t{1} << bits;
  constexpr int terms = 10;
  Expr halvings = cast(Int64, minimum(cast(Float64, x), bits) * (std::numbers::log2e * one));
  Expr rest = (halvings & (one - 1)) * static_cast<int64_t>(std::numbers::ln2 * one) >> bits;
  Expr series = Expr::index(one);
  for (int term = terms; term > 0; --term)
    series = one - (rest * series >> bits) / term;
  return series >> (halvings >> bits);
}

/// Number `position` of SplitMix64's sequence, less its top bit.
Expr randomBits(uint64_t seed, const Expr &position) {
  auto word = [](uint64_t value) {
    return Expr::constant(UInt64, {.integer = static_cast<int64_t>(value)});
  };
  Expr z = cast(UInt64, position + 1) * word(0x9E3779B97F4A7C15) + word(seed);
  z = (z ^ (z >> 30)) * word(0xBF58476D1CE4E5B9);
  z = (z ^ (z >> 27)) * word(0x94D049BB133111EB);
  return cast(Int64, (z ^ (z >> 31)) >> 1);
}

/// A draw is a point below the row's total weight, and its class the number of totals up to it.
void lowerMultinomial(NodeLowering &node) {
  const Program &program = node.program();
  const Shape &shape = node.shape(0);
  node.require(less(0, shape[1]), "there are no classes");
  BufferId largest = reduceRows(
      node, {shape[0]}, shape[1], ExprOp::Max,
      [&](const Exprs &row, const Expr &position) { return node.read(0, {row[0], position}); });
  BufferId totals = node.temporary("totals", Int64, shape);
  runningTotals(
      node, shape, 1, false,
      [&](const Exprs &at) {
        return fixedPointDecay(program.load(largest, {at[0]}) - node.read(0, at));
      },
      [&](const Exprs &at, const Expr &, const Expr &after) { return Store{totals, at, after}; });

  Exprs draw = node.resultAxes();
  BufferId points = node.temporary("points", Int64, node.resultShape());
  Expr bits = randomBits(std::bit_cast<uint32_t>(node.attributes().real("seed")),
                         flattenIndex(draw, node.resultShape()));
  Expr total = program.load(totals, {draw[0], maximum(shape[1] - 1, 0)});
  node.add({.extents = node.resultShape(), .stores = {{points, draw, bits % total}}});
  BufferId classes = reduceRows(
      node, node.resultShape(), shape[1], ExprOp::Add, [&](const Exprs &at, const Expr &position) {
        return cast(Int64,
                    lessEqual(program.load(totals, {at[0], position}), program.load(points, at)));
      });
  node.fill(program.load(classes, draw));
}

} // namespace

OpDefs rankingOps() {
  return {
      argOp("ArgMax", "where the largest element along an axis lies; NaN is largest", ExprOp::Max),
      argOp("ArgMin", "where the smallest element along an axis lies; NaN is largest", ExprOp::Min),
      {"TopK",
       "the k largest or smallest elements along an axis, in order, and their positions",
       1,
       1,
       {required("axis", 0), required("k", Shape()), {"largest", 1}},
       QuantRule::PassesThrough,
       inferTopK,
       lowerTopK},
      {"CumSum",
       "the running sum along an axis",
       1,
       1,
       {required("axis", 0), {"exclusive", 0}, {"reverse", 0}},
       QuantRule::Computes,
       inferCumSum,
       lowerCumSum},
      {"Multinomial",
       "classes drawn from each row of log-probabilities; a seed gives the same draws in every run",
       1,
       1,
       {{"sample_size", 1}, required("seed", 0.0F)},
       QuantRule::Computes,
       inferMultinomial,
       lowerMultinomial},
  };
}

} // namespace qc
