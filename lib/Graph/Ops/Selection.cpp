// Ops whose result has a size that depends on the data. `count_name` names that size.
#include "Ops/Rows.h"
#include "qc/Support/Arithmetic.h"

#include <limits>

namespace qc {
namespace {

using enum ElemKind;

constexpr float noThreshold = -std::numeric_limits<float>::infinity();

Result<Dim> countUpTo(const NodeSignature &node, const Shape &candidates) {
  const std::string &name = node.attributes.text("count_name");
  if (name.empty())
    return invalidInput("count_name is empty");
  return Dim::symbol(name, {0, product(capacityOf(candidates))});
}

/// Goes through `domain` in order, and lists `entries` as a row of the buffer that it returns
/// wherever `isKept` holds. `count` is set to the number of rows.
BufferId listWhere(NodeLowering &node, const Shape &domain, const Expr &isKept,
                   const Exprs &entries, const Dim &count) {
  // A point that is not kept writes too, to the row that the next one will write again.
  int64_t most = count.bounds().highest;
  BufferId list = node.temporary("list", Int64, {saturatingAdd(most, 1), std::ssize(entries)},
                                 BufferRole::Variable);
  BufferId length = node.temporary("length", Int64, {}, BufferRole::Variable);
  node.add({.stores = {{length, {}, Expr()}}});
  Expr row = clamp(node.program().load(length, {}), 0, Expr::index(most));
  Kernel kernel{.extents = domain, .form = Sequence()};
  for (int64_t column = 0; column < std::ssize(entries); ++column)
    kernel.stores.push_back({list, {row, Expr::index(column)}, entries[column]});
  kernel.stores.push_back({length, {}, row + cast(Int64, isKept)});
  node.add(std::move(kernel));
  node.graph().setSize(count, row);
  return list;
}

Result<Types> inferNonZero(const NodeSignature &node) {
  const Type &input = node.operands[0];
  QC_TRY(checkMinimumRank(input, 1));
  return Types{Type(Int64, {input.rank(), QC_TRY(countUpTo(node, input.shape()))})};
}

void lowerNonZero(NodeLowering &node) {
  Exprs index = axesOver(node.shape(0));
  BufferId list =
      listWhere(node, node.shape(0), !equal(node.read(0, index), 0), index, node.resultShape()[1]);
  Exprs at = node.resultAxes();
  node.fill(node.program().load(list, {at[1], at[0]}));
}

Dim picksPerClass(const Attributes &attributes, const Shape &scores) {
  return min(scores[2], std::max<int64_t>(attributes.integer("max_output_boxes_per_class"), 0));
}

Result<Types> inferSuppression(const NodeSignature &node) {
  QC_TRY(checkFloat32(node));
  const Shape &boxes = node.operands[0].shape();
  const Shape &scores = node.operands[1].shape();
  if (scores.size() != 3 || !std::ranges::equal(boxes, Shape{scores[0], scores[2], 4}, mayEqual))
    return invalidInput("boxes ", toString(boxes), " do not go with scores ", toString(scores));
  Shape picks = {scores[0], scores[1], picksPerClass(node.attributes, scores)};
  return Types{Type(Int64, {QC_TRY(countUpTo(node, picks)), 3})};
}

struct Interval {
  Expr start;
  Expr end;
};

Interval sideOf(NodeLowering &node, const Expr &batch, const Expr &box, int64_t side) {
  Expr a = node.read(0, {batch, box, Expr::index(side)});
  Expr b = node.read(0, {batch, box, Expr::index(side + 2)});
  if (node.attributes().integer("center_point_box"))
    return {a - b / 2, a + b / 2};
  return {minimum(a, b), maximum(a, b)};
}

Expr overlapTooMuch(NodeLowering &node, const Expr &batch, const Expr &first, const Expr &second) {
  Expr shared = node.literal(1);
  Expr firstArea = shared;
  Expr secondArea = shared;
  for (int64_t side : {0, 1}) {
    Interval a = sideOf(node, batch, first, side);
    Interval b = sideOf(node, batch, second, side);
    shared = maximum(minimum(a.end, b.end) - maximum(a.start, b.start), 0) * shared;
    firstArea = (a.end - a.start) * firstArea;
    secondArea = (b.end - b.start) * secondArea;
  }
  // A choice between the products and the sum keeps them from being rounded as one.
  Expr either = maximum(firstArea, 0) + maximum(secondArea, 0) - maximum(shared, 0);
  return less(node.attributes().real("iou_threshold"), shared / either);
}

/// In each round every class of every image picks its best box and drops those that overlap it.
class Suppression {
public:
  explicit Suppression(NodeLowering &node)
      : node_(node), program_(node.program()), shape_(node.shape(1)), rows_(dropBack(shape_, 1)),
        limit_(picksPerClass(node.attributes(), shape_)), keys_(variable("keys", Int32, shape_)),
        picks_(variable("picks", Int64, joined(rows_, {max(limit_, 1)}))),
        goesOn_(variable("goes on", Bool, {})) {}

  void lower() {
    Shape boxes = {shape_[0], shape_[2], 4};
    for (size_t axis = 0; axis < boxes.size(); ++axis)
      node_.requireEqual(node_.shape(0)[axis], boxes[axis]);
    Exprs all = axesOver(shape_);
    Expr score = node_.read(1, all);
    Expr key = orderKey(score);
    if (float threshold = node_.attributes().real("score_threshold"); threshold != noThreshold)
      key = select(less(threshold, score), key, dropped);
    setKeys(key);
    Expr rounds = node_.graph().repeat(limit_, program_.load(goesOn_, {}),
                                       [&](const Expr &round) { pick(round); });

    Shape domain = joined(rows_, {rounds.dim()});
    Exprs at = axesOver(domain);
    Expr box = program_.load(picks_, at);
    BufferId list =
        listWhere(node_, domain, lessEqual(0, box), {at[0], at[1], box}, node_.resultShape()[0]);
    node_.fill(program_.load(list, node_.resultAxes()));
  }

private:
  /// Below the key of every score.
  static constexpr int32_t dropped = std::numeric_limits<int32_t>::min();

  BufferId variable(std::string_view purpose, ElemKind kind, Shape shape) {
    return node_.temporary(purpose, kind, std::move(shape), BufferRole::Variable);
  }

  /// `key` may read the present keys.
  void setKeys(const Expr &key) {
    Exprs all = axesOver(shape_);
    BufferId next = node_.temporary("next keys", Int32, shape_);
    node_.add({.extents = shape_, .stores = {{next, all, key}}});
    node_.add(copyKernel(program_, next, keys_));
    node_.reduce({}, {shape_, ExprOp::Max, program_.load(keys_, all), true},
                 [&](const Expr &best) { return Store{goesOn_, {}, less(dropped, best)}; });
  }

  void pick(const Expr &round) {
    auto keyAt = [&](const Exprs &row, const Expr &box) {
      return program_.load(keys_, joined(row, {box}));
    };
    BufferId found = findExtremes(node_, rows_, shape_[2], ExprOp::Max, keyAt);
    Exprs all = axesOver(shape_);
    Exprs row = dropBack(all, 1);
    Expr best = clampInside(Exprs{program_.load(found, row)}, {shape_[2]})[0];
    node_.add({.extents = rows_,
               .stores = {{picks_, joined(row, {round}),
                           select(equal(keyAt(row, best), dropped), -1, best)}}});
    setKeys(select(equal(all[2], best) | overlapTooMuch(node_, all[0], best, all[2]), dropped,
                   keyAt(row, all[2])));
  }

  NodeLowering &node_;
  const Program &program_;
  Shape shape_; ///< Images, classes, boxes.
  Shape rows_;
  Dim limit_;
  BufferId keys_;
  BufferId picks_; ///< By round; -1 where a class had no box left.
  BufferId goesOn_;
};

} // namespace

OpDefs selectionOps() {
  return {
      {"NonZero",
       "the index of each element that is not zero, as a column",
       1,
       1,
       {required("count_name", "")},
       QuantRule::Computes,
       inferNonZero,
       lowerNonZero},
      {"NonMaxSuppression",
       "(image, class, box) for each box that no better one of its class overlaps too much",
       2,
       2,
       {required("count_name", ""),
        required("max_output_boxes_per_class", 0),
        {"iou_threshold", 0.0F},
        {"score_threshold", noThreshold},
        {"center_point_box", 0}},
       QuantRule::Computes,
       inferSuppression,
       [](NodeLowering &node) { Suppression(node).lower(); }},
  };
}

} // namespace qc
