// Ops that ONNX lacks. Each is built from ops that it has, and is exported as those.
#include "Ops/Rows.h"
#include "qc/Graph/Builder.h"
#include "qc/Tensor/Scalars.h"

#include <limits>
#include <numeric>

namespace qc {
namespace {

using enum ElemKind;

/// A scalar of the kind that `x` stands for.
ValueId numberLike(Builder &b, ValueId x, float value) {
  return b.constant(scalarOfKind(b.type(x).real().kind(), value));
}

ValueId filled(Builder &b, ValueId scalar, Shape shape) {
  return b.op("Expand", {scalar}, {{"shape", std::move(shape)}});
}

ValueId range(Builder &b, const Dim &count) { return b.op("Range", {}, {{"count", Shape{count}}}); }

ValueId asInt64(Builder &b, ValueId x) {
  if (!isInteger(b.type(x).real().kind()))
    return b.fail(invalidInput("it needs integers where it has ", b.type(x)));
  return b.type(x).kind() == Int64 ? x : b.op("Cast", {x}, {{"to", "int64"}});
}

/// `count` elements of the last axis, from `start` on.
ValueId sliceRows(Builder &b, ValueId x, const Dim &start, const Dim &count) {
  Shape rows = b.type(x).shape();
  rows.resize(std::max<size_t>(rows.size(), 1) - 1);
  return b.op("Slice", {x},
              {{"starts", joined(Shape(rows.size()), {start})},
               {"sizes", joined(rows, {count})},
               {"steps", Ints(rows.size() + 1, 1)}});
}

ValueIds medianFilter(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  constexpr int64_t widest = 1023;
  Shape shape = b.type(operands[0]).shape();
  int64_t rank = std::ssize(shape);
  int64_t width = attributes.integer("width");
  if (rank == 0 || width < 1 || width > widest || width % 2 == 0)
    return {b.fail(invalidInput("it needs an axis, and an odd width up to ", widest))};
  Ints pads(2 * rank);
  pads[rank - 1] = pads.back() = width / 2;
  ValueId padded = b.op("Pad", operands, {{"pads", pads}, {"mode", "reflect"}});
  ValueIds taps;
  for (int64_t tap = 0; tap < width; ++tap)
    taps.push_back(b.reshape(sliceRows(b, padded, tap, shape.back()), joined(shape, {1})));
  ValueId upperHalf =
      b.op("TopK", {b.concat(taps, rank)}, {{"axis", rank}, {"k", Shape{width / 2 + 1}}});
  return {b.reshape(sliceRows(b, upperHalf, width / 2, 1), shape)};
}

ValueIds maskedSoftmax(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  ValueId x = operands[0];
  Shape shape = b.type(x).shape();
  int64_t last = std::ssize(shape) - 1;
  if (last < 1 || !isFloat(b.type(x).real().kind()))
    return {b.fail(invalidInput("it needs floats of rank 2 or more, not ", b.type(x)))};
  ValueId column = range(b, shape[last]);
  std::optional<ValueId> isSeen;
  if (operands.size() > 1) {
    ValueId lengths = b.reshape(asInt64(b, operands[1]), joined({shape[0]}, Shape(last, 1)));
    isSeen = b.op("Less", {column, lengths});
  }
  if (attributes.integer("is_causal")) {
    ValueId past = b.op("Sizes", {}, {{"values", Shape{shape[last] - shape[last - 1]}}});
    ValueId row = b.reshape(b.add(range(b, shape[last - 1]), past), {shape[last - 1], 1});
    ValueId isEarlier = b.op("LessOrEqual", {column, row});
    isSeen = isSeen ? b.op("And", {*isSeen, isEarlier}) : isEarlier;
  }
  if (!isSeen)
    return {b.softmax(x, last)};
  ValueId lowest = numberLike(b, x, -std::numeric_limits<float>::infinity());
  ValueId shares = b.softmax(b.op("Where", {*isSeen, x, lowest}), last);
  // A row that is masked all through has become NaN.
  return {b.op("Where", {*isSeen, shares, numberLike(b, x, 0)})};
}

/// For each of `count` positions, the segment that holds it: the number that end at or before it.
ValueId segmentOfEach(Builder &b, ValueId lengths, const Dim &count) {
  ValueId ends = b.op("CumSum", {lengths}, {{"axis", 0}});
  ValueId none = filled(b, numberLike(b, lengths, 0), {count + 1});
  ValueId ones = filled(b, numberLike(b, lengths, 1), b.type(lengths).shape());
  ValueId endsHere = b.op("ScatterElements", {none, ends, ones}, {{"reduction", "add"}});
  return sliceRows(b, b.op("CumSum", {endsHere}, {{"axis", 0}}), 0, count);
}

ValueIds embeddingBag(Builder &b, const ValueIds &operands, const Attributes &) {
  enum Operand { Table, Indices, Lengths, Weights };
  if (b.type(operands[Table]).rank() != 2 || b.type(operands[Indices]).rank() != 1 ||
      b.type(operands[Lengths]).rank() != 1)
    return {b.fail(invalidInput("it needs a matrix, a vector of indices and one of lengths"))};
  Dim count = b.type(operands[Indices]).dim(0);
  ValueId rows = b.op("Gather", {operands[Table], operands[Indices]});
  if (operands.size() > Weights)
    rows = b.mul(rows, b.reshape(operands[Weights], {count, 1}));
  ValueId segments = segmentOfEach(b, asInt64(b, operands[Lengths]), count);
  ValueId zeros = filled(b, numberLike(b, rows, 0),
                         {b.type(operands[Lengths]).dim(0), b.type(operands[Table]).dim(1)});
  return {
      b.op("ScatterND", {zeros, b.reshape(segments, {count, 1}), rows}, {{"reduction", "add"}})};
}

/// Swaps the axes first..middle-1 with middle..end-1.
ValueId rotated(Builder &b, ValueId x, int64_t first, int64_t middle, int64_t end) {
  if (first == middle || middle == end || !b.status())
    return x;
  Ints order(b.type(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + first, order.begin() + middle, order.begin() + end);
  return b.transpose(x, order);
}

ValueIds batchGather(Builder &b, const ValueIds &operands, const Attributes &attributes) {
  int64_t axis = attributes.integer("axis");
  int64_t batchDims = attributes.integer("batch_dims");
  Type indices = b.type(operands[1]);
  if (batchDims < 0 || batchDims > std::min<int64_t>(axis, indices.rank()) ||
      axis >= b.type(operands[0]).rank())
    return {b.fail(invalidInput("axis ", axis, " and ", batchDims,
                                " batch dimensions do not fit its operands"))};
  ValueId data = rotated(b, operands[0], batchDims, axis, axis + 1);
  ValueId paths = b.reshape(asInt64(b, operands[1]), joined(indices.shape(), {1}));
  ValueId slices = b.op("GatherND", {data, paths}, {{"batch_dims", batchDims}});
  return {rotated(b, slices, batchDims, indices.rank(), indices.rank() + axis - batchDims)};
}

} // namespace

OpDefs derivedOps() {
  return {
      {.name = "MedianFilter",
       .summary = "the median of each window along the last axis, with reflected edges",
       .minOperands = 1,
       .maxOperands = 1,
       .attributes = {required("width", 0)},
       .rule = QuantRule::PassesThrough,
       .expand = medianFilter},
      {.name = "MaskedSoftmax",
       .summary = "Softmax along the last axis, with exact zeros past each batch entry's length "
                  "and, if causal, past a diagonal that ends in the last row and column",
       .minOperands = 1,
       .maxOperands = 2,
       .attributes = {{"is_causal", 0}},
       .rule = QuantRule::Computes,
       .expand = maskedSoftmax},
      {.name = "EmbeddingBag",
       .summary = "(table, indices, lengths, [weights]): the weighted sum of the rows in each "
                  "segment of the indices",
       .minOperands = 3,
       .maxOperands = 4,
       .rule = QuantRule::Computes,
       .expand = embeddingBag},
      {.name = "BatchGather",
       .summary = "Gather, with indices of its own for each entry of the leading batch dimensions",
       .minOperands = 2,
       .maxOperands = 2,
       .attributes = {required("axis", 0), required("batch_dims", 0)},
       .rule = QuantRule::PassesThrough,
       .expand = batchGather},
  };
}

} // namespace qc
