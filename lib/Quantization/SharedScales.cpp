#include "SharedScales.h"

#include "Products.h"

#include "qc/Graph/Builder.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Support/Arithmetic.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc {
namespace {

/// A channel that is this much fainter than the loudest has lost two bits.
constexpr float toleratedSpread = 4;
constexpr float smallestFactor = 0x1p-100F;

/// A product's constant, seen as [outer, depth, inner, window]. Each output channel is one position
/// in `outer` and `inner`, and sums over the other two.
struct Weights {
  size_t position;
  Extents extents;
  /// In which the channels broadcast against the product's result.
  Extents channelShape;

  int64_t channelOf(int64_t index) const {
    int64_t row = index / extents[3];
    return row / extents[2] / extents[1] * extents[2] + row % extents[2];
  }
};

std::optional<Weights> weightsWithSharedScales(const Graph &graph, const Node &node) {
  if (node.op->rule != QuantRule::Multiplies || findObstacle(graph, node) ||
      graph.type(node.operands[0]).rank() < 2 || graph.type(node.operands[1]).rank() < 2)
    return {};
  size_t position = graph.constant(node.operands[1]) ? 1 : 0;
  const Tensor *constant = graph.constant(node.operands[position]);
  if (!constant || node.is("Conv"))
    return {};
  Extents shape = constant->extents();
  int64_t size = constant->size();
  if (node.is("ConvTranspose")) {
    int64_t groups = node.attributes.integer("group");
    if (groups == 1 || position == 0)
      return {};
    Extents channels(shape.size() - 1, 1);
    channels[0] = groups * shape[1];
    return Weights{1, {groups, shape[0] / groups, shape[1], size / shape[0] / shape[1]}, channels};
  }
  if (position == 1 && shape.size() == 2)
    return {};
  int64_t inner = position == 0 ? 1 : shape.back();
  int64_t depth = std::exchange(shape[shape.size() - 1 - position], 1);
  return Weights{position, {size / depth / inner, depth, inner, 1}, shape};
}

/// Empty if the channels are alike.
Floats factorsOf(const Tensor &constant, const Weights &weights) {
  Floats peaks(product(weights.channelShape));
  std::span<const float> values = constant.values<float>();
  for (int64_t i = 0; i < constant.size(); ++i) {
    float &peak = peaks[weights.channelOf(i)];
    peak = std::max(peak, std::abs(values[i]));
  }
  float loudest = std::ranges::max(peaks);
  if (std::ranges::none_of(
          peaks, [&](float peak) { return peak > 0 && peak < loudest / toleratedSpread; }))
    return {};
  for (float &peak : peaks)
    peak = peak > 0 ? std::max(peak / loudest, smallestFactor) : 1;
  return peaks;
}

Status rewrite(Rewriter &rewriter, const Node &node, const NodeSet &keptNodes) {
  const Graph &graph = rewriter.source();
  NodeSpec spec = rewriter.mappedSpec(node);
  QC_TRY(transformBodies(spec,
                         [&](const Graph &body) { return evenOutSharedScales(body, keptNodes); }));
  std::optional<Weights> weights = weightsWithSharedScales(graph, node);
  Floats factors;
  if (weights && !keptNodes.contains(&node))
    factors = factorsOf(*graph.constant(node.operands[weights->position]), *weights);
  if (factors.empty())
    return rewriter.copy(node, std::move(spec));

  Tensor even = *graph.constant(node.operands[weights->position]);
  std::span<float> values = even.mutableValues<float>();
  for (int64_t i = 0; i < even.size(); ++i)
    values[i] /= factors[weights->channelOf(i)];
  std::string name = spec.resultNames[0];
  auto fresh = [&](std::string_view role) { return freshName(rewriter, concat(name, "_", role)); };
  Builder b(rewriter.target());
  ValueIds given = spec.operands;
  spec.operands.resize(2);
  spec.operands[weights->position] = b.constant(even, fresh("even_weights"));
  spec.resultNames = {fresh("even")};
  NodeSpec last{
      "Mul",
      {b.node(spec), b.constant(Tensor::of(weights->channelShape, factors), fresh("factors"))}};
  if (given.size() > 2) {
    last.resultNames = {fresh("unbiased")};
    ValueId bias = node.is("ConvTranspose")
                       ? b.named(fresh("bias")).reshape(given[2], shapeOf(weights->channelShape))
                       : given[2];
    last = {"Add", {b.node(last), bias}};
  }
  last.resultNames = {name};
  QC_TRY(b.status());
  return rewriter.copy(node, std::move(last));
}

} // namespace

Result<Graph> evenOutSharedScales(const Graph &graph, const NodeSet &keptNodes) {
  return Rewriter::run(graph, [&](Rewriter &rewriter, const Node &node) {
    return rewrite(rewriter, node, keptNodes);
  });
}

} // namespace qc
