// ONNX ops that make, follow or find positions.
#include "Import/Kinds.h"
#include "qc/Kernel/Index.h"

#include <cmath>

namespace qc::onnx {
namespace {

using enum ElemKind;

Status checkOneElement(NodeImport &node, size_t position) {
  if (elementCount(node.shape(position)) != 1)
    return invalidInput(quote(node.operation().inputs[position]), " is ", node.type(position),
                        ", not one element");
  return {};
}

template <typename T>
Result<T> oneConstant(NodeImport &node, size_t position) {
  QC_TRY(checkOneElement(node, position));
  if constexpr (std::integral<T>)
    return QC_TRY(node.integers(position)).front();
  else
    return QC_TRY(node.constant(position)).toVector<T>().front();
}

/// For the ops of the table that differ from ONNX's only in that their axis is not negative.
Result<NodeSpec> alongAxis(NodeImport &node) {
  NodeSpec spec = QC_TRY(importSameOp(node));
  spec.attributes["axis"] = QC_TRY(resolveAxis(node.integer("axis", 0), node.type(0).rank()));
  return spec;
}

Result<NodeSpec> scatter(NodeImport &node) {
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", 0), node.type(0).rank()));
  return NodeSpec{"ScatterElements", QC_TRY(node.inputs()), {{"axis", axis}}};
}

Result<NodeSpec> cumSum(NodeImport &node) {
  NodeSpec spec{"CumSum", {node.input(0)}, node.attributesOf("CumSum")};
  spec.attributes["axis"] =
      QC_TRY(resolveAxis(QC_TRY(oneConstant<int64_t>(node, 1)), node.type(0).rank()));
  return spec;
}

Result<NodeSpec> topK(NodeImport &node) {
  node.ignore({"sorted"}); // Any order will do for a caller that asks for none.
  Shape k = node.opset() < 10 ? Shape{QC_TRY(node.require<int64_t>("k"))} : QC_TRY(node.sizes(1));
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", -1), node.type(0).rank()));
  NodeSpec spec{"TopK",
                {node.input(0)},
                {{"axis", axis}, {"k", k}, {"largest", node.integer("largest", 1)}},
                node.operation().name};
  spec.resultNames = {"values", "indices"};
  Spelling s(node);
  ValueId values = s.add(spec);
  return s.finish({values, s.result(values, 1)});
}

/// ceil((limit - start) / delta), or 0 if that is negative.
Result<Dim> rangeCount(NodeImport &node) {
  auto delta = QC_TRY(oneConstant<double>(node, 2));
  if (delta == 0 || std::isnan(delta))
    return invalidInput("its delta is ", delta);
  if (isInteger(node.type(0).kind())) {
    Number start = QC_TRY(node.numbers(0)).front();
    Number limit = QC_TRY(node.numbers(1)).front();
    auto step = static_cast<int64_t>(std::min(std::abs(delta), 0x1p62));
    Dim span = (limit.numerator - start.numerator) * (delta > 0 ? 1 : -1);
    bool isWholeSize = delta > 0 && start.numerator == 0 && limit.isNonNegative();
    return ceilDiv(isWholeSize ? span : max(span, 0), step);
  }
  Spelling s(node);
  auto wide = [&](size_t position) { return s.cast(s.reshape(node.input(position), {}), Float64); };
  ValueId count = s.cast(s("Ceil", {s("Div", {s("Sub", {wide(1), wide(0)}), wide(2)})}), Int64);
  QC_TRY(s.status());
  Numbers counts = QC_TRY(node.state().assuming.numbers(count).within(
      "the number of its elements is needed when the model is loaded"));
  return max(counts.front().numerator, 0);
}

Result<NodeSpec> range(NodeImport &node) {
  node.ignore({"stash_type"}); // Float16 is always computed in float32.
  for (size_t position = 0; position < 3; ++position)
    QC_TRY(checkOneElement(node, position));
  ElemKind kind = node.type(0).kind();
  Spelling s(node);
  ValueId steps = s("Range", {}, {{"count", Shape{QC_TRY(rangeCount(node))}}});
  steps = s.cast(steps, kind == Float16 ? Float32 : kind);
  auto apply = [&](const std::string &op, size_t position, double identity) {
    if (std::optional<Tensor> known = node.known(position);
        !known || known->toVector<double>().front() != identity)
      steps = s(op, {steps, s.cast(s.reshape(node.input(position), {}), s.type(steps).kind())});
  };
  apply("Mul", 2, 1);
  apply("Add", 0, 0);
  return s.finish({s.cast(steps, kind)});
}

Result<NodeSpec> trilu(NodeImport &node) {
  ValueId x = node.input(0);
  const Shape &shape = node.shape(0);
  if (shape.size() < 2)
    return invalidInput("its input ", node.type(0), " is not a matrix");
  Spelling s(node);
  const Dim &rows = shape[shape.size() - 2];
  ValueId diagonal = s("Sub", {s.positions(shape.back()), s.reshape(s.positions(rows), {rows, 1})});
  ValueId k = node.has(1) ? s.reshape(node.input(1), {}) : numberLike(s, diagonal, 0);
  ValueId isKept = s(node.integer("upper", 1) ? "GreaterOrEqual" : "LessOrEqual", {diagonal, k});
  return s.finish({node.type(0).kind() == Bool ? s("And", {isKept, x})
                                               : s("Where", {isKept, x, numberLike(s, x, 0)})});
}

Result<Dim> oneHotDepth(NodeImport &node) {
  QC_TRY(checkOneElement(node, 1));
  if (isInteger(node.type(1).kind()))
    return QC_TRY(node.sizes(1)).front();
  auto depth = QC_TRY(oneConstant<double>(node, 1));
  if (!(depth >= 0 && depth < 0x1p62))
    return invalidInput("its depth is ", depth);
  return Dim(static_cast<int64_t>(depth));
}

Result<NodeSpec> oneHot(NodeImport &node) {
  Shape shape = node.shape(0);
  int64_t axis = QC_TRY(resolveAxis(node.integer("axis", -1), std::ssize(shape) + 1));
  Dim depth = QC_TRY(oneHotDepth(node));
  if (node.shape(2) != Shape{2})
    return invalidInput("its values are ", node.type(2), ", not a pair");
  Spelling s(node);
  ValueId index = s.cast(node.input(0), Int64);
  if (node.opset() >= 11)
    index = s("Where", {s("Less", {index, numberLike(s, index, 0)}),
                        s("Add", {index, s.size(depth)}), index});
  shape.insert(shape.begin() + axis, 1);
  Shape along(shape.size() - axis, 1);
  along.front() = depth;
  ValueId classes = s.reshape(s("Range", {}, {{"count", Shape{depth}}}), along);
  return s.finish({s("Where", {s("Equal", {s.reshape(index, shape), classes}),
                               s.slice(node.input(2), 0, 1, 1), s.slice(node.input(2), 0, 0, 1)})});
}

/// The name of a size that only a run can tell.
std::string countName(const NodeImport &node) { return node.stem() + "_count"; }

/// Old exporters spell a range as the positions in a constant, and then need its size.
Tensor nonZeroOf(const Tensor &x) {
  Extents extents = x.extents();
  std::vector<Ints> rows(extents.size());
  Extents index(extents.size());
  for (double element : x.toVector<double>()) {
    for (size_t axis = 0; element != 0 && axis < rows.size(); ++axis)
      rows[axis].push_back(index[axis]);
    nextIndex(index, extents);
  }
  Ints all;
  for (const Ints &row : rows)
    all.insert(all.end(), row.begin(), row.end());
  return Tensor::of({std::ssize(rows), std::ssize(rows.front())}, all);
}

Result<NodeSpec> nonZero(NodeImport &node) {
  if (std::optional<Tensor> known = node.known(0); known && known->type().rank() > 0)
    return NodeSpec{"Identity", {node.addConstant(nonZeroOf(*known))}};
  return NodeSpec{"NonZero", {node.input(0)}, {{"count_name", countName(node)}}};
}

Result<NodeSpec> nonMaxSuppression(NodeImport &node) {
  Attributes attributes = {
      {"count_name", countName(node)},
      {"center_point_box", node.integer("center_point_box", 0)},
      {"max_output_boxes_per_class", node.has(2) ? QC_TRY(oneConstant<int64_t>(node, 2)) : 0}};
  if (node.has(3))
    attributes["iou_threshold"] = QC_TRY(oneConstant<float>(node, 3));
  if (node.has(4))
    attributes["score_threshold"] = QC_TRY(oneConstant<float>(node, 4));
  return NodeSpec{"NonMaxSuppression", {node.input(0), node.input(1)}, attributes};
}

Result<NodeSpec> multinomial(NodeImport &node) {
  if (!node.find<float>("seed"))
    return unsupported("it has no seed, and qc can only give the same draws in every run");
  ElemKind kind = QC_TRY(kindOfDataType(node.integer("dtype", dataTypeOf(Int32))));
  Spelling s(node);
  return s.finish({s.cast(s.add(QC_TRY(importSameOp(node))), kind)});
}

} // namespace

ImportRules indexingRules() {
  return {
      {"ArgMax", 1, alongAxis},
      {"ArgMin", 1, alongAxis},
      {"CumSum", 2, cumSum},
      {"GatherElements", 2, alongAxis},
      {"GatherND", 2, importSameOp},
      {"Multinomial", 1, multinomial},
      {"NonMaxSuppression", 2, nonMaxSuppression},
      {"NonZero", 1, nonZero},
      {"OneHot", 3, oneHot},
      {"Range", 3, range},
      {"Scatter", 3, scatter},
      {"ScatterElements", 3, alongAxis},
      {"ScatterND", 3, importSameOp},
      {"TopK", 1, topK},
      {"Trilu", 1, trilu},
  };
}

} // namespace qc::onnx
