#include "RowScaler.h"

#include <limits>
#include <numeric>

namespace qc {

std::optional<std::string> RowScaler::findObstacle(const Graph &graph, const Node &product) {
  if (product.is("Attention"))
    return "attention in integers needs a profile";
  if (!product.is("MatMul") && !graph.constant(product.operands[1]))
    return "weights that are computed need a profile";
  if (product.is("MatMul") &&
      std::ranges::any_of(product.operands, [&](ValueId id) { return graph.type(id).rank() < 2; }))
    return "a product with a vector needs a profile";
  return {};
}

RowScaler::Scaled RowScaler::scaled(Builder &b, ValueId value, const Ints &axes, ElemKind storage,
                                    int32_t offset) {
  auto [entry, isNew] = made_.try_emplace({value, axes, storage, offset});
  if (!isNew)
    return entry->second;
  auto above = static_cast<float>(highestOf(storage) - offset);
  auto below = static_cast<float>(lowestOf(storage) - offset);
  ValueId reaches = offset == 0 ? b.op("Abs", {value})
                                : b.op("Max", {b.mul(value, b.scalar(above / below)), value});
  // An image's positions go first, since backends keep its channels together.
  if (axes.size() > 1)
    reaches = b.op("ReduceMax", {reaches}, {{"axes", Ints(axes.begin() + 1, axes.end())}});
  ValueId largest = b.op("ReduceMax", {reaches}, {{"axes", Ints{axes[0]}}});
  ValueId steps = b.div(largest, b.scalar(above));
  // A row so small that the inverse of its scale would overflow counts as zeros.
  ValueId isZero = b.op("Less", {steps, b.scalar(std::numeric_limits<float>::min())});
  ValueId scales = b.op("Where", {isZero, b.scalar(1), steps});
  // A division for each row is cheaper than one for each value.
  ValueId inverses = b.op("Where", {isZero, b.scalar(1), b.div(b.scalar(above), largest)});
  ValueId codes = b.quantize(b.mul(value, inverses), Quantization::perTensor(storage, 1, offset));
  return entry->second = {codes, scales};
}

Result<NodeSpec> RowScaler::spell(Graph &target, NodeSpec product, ElemKind storage,
                                  int32_t offset) {
  Builder b(target);
  NodeSpec last{.op = "Mul", .resultNames = std::exchange(product.resultNames, {})};
  bool isMatrix = product.op == "FullyConnected" || product.op == "MatMul";
  int rank = target.type(product.operands[0]).rank();
  Ints axes(isMatrix ? 1 : rank - 1);
  std::iota(axes.begin(), axes.end(), rank - std::ssize(axes));
  Scaled input = scaled(b, product.operands[0], axes, storage, offset);
  ValueIds given = std::exchange(product.operands, {input.codes, product.operands[1]});

  std::optional<Scaled> columns;
  if (!target.type(given[1]).isQuantized()) {
    columns = scaled(b, given[1], {target.type(given[1]).rank() - 2}, storage, 0);
    product.operands[1] = columns->codes;
  }
  ValueId sums = b.node(std::move(product));
  last.operands = {columns ? b.mul(sums, columns->scales) : sums, input.scales};
  if (given.size() > 2) {
    Shape channels(isMatrix ? 1 : rank - 1, 1);
    channels[0] = target.type(given[2]).dim(0);
    ValueId bias = isMatrix ? given[2] : b.reshape(given[2], channels);
    last.operands = {b.op("Mul", last.operands), bias};
    last.op = "Add";
  }
  QC_TRY(b.status());
  return last;
}

} // namespace qc
