// A float graph with random weights and samples, and the checks that every quantized one must pass.
#pragma once

#include "Testing.h"

#include "qc/Graph/Printer.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Quantization/Quantizer.h"
#include "qc/Transforms/Transforms.h"

#include <cmath>

namespace qc::test {

struct Network : Builder {
  explicit Network(uint64_t seed = 1, const Extents &shape = {1, 4, 6, 6})
      : random(seed), x(input("x", shapeOf(shape))), sample(random.floats(shape)) {}

  ValueId floats(const Extents &extents, float reach = 1) {
    return constant(random.floats(extents, -reach, reach));
  }

  /// A convolution that keeps the size of its input, and roughly its range.
  ValueId layer(ValueId from, int64_t channels = 4, int64_t kernel = 1, int64_t groups = 1) {
    int64_t inputs = type(from).dim(1).value() / groups;
    ValueId weights = floats({channels, inputs, kernel, kernel}, 2 / std::sqrt(inputs) / kernel);
    return conv(from, weights, floats({channels}, 0.2F), {.pads = Ints(4, kernel / 2)}, groups);
  }

  /// Ends the graph at `y`, and profiles it on the sample.
  void end(ValueId y) {
    output("y", y);
    graph = must(prepare(must(finish())));
    recorded = must(profile(graph, *samplesFromMemory({{sample}}), {{"interpreter"}}));
  }

  QuantizedModel quantized(const QuantizeOptions &options = {}) const {
    return must(qc::quantize(graph, recorded, options));
  }

  Random random;
  ValueId x;
  Tensor sample;
  Graph graph;
  Profile recorded;
};

/// Each node as its op, then q, w (16 bits) or f for each operand that is not a constant, then * or
/// ** if its result has 8- or 16-bit codes.
inline std::string outline(const Graph &graph) {
  auto bytesOfCode = [&](ValueId id) {
    return graph.type(id).isQuantized() ? sizeOf(graph.type(id).kind()) : 0;
  };
  std::vector<std::string> nodes;
  for (const Node &node : graph.nodes()) {
    std::string text = node.op->name + "(";
    for (ValueId operand : node.operands)
      if (!graph.constant(operand))
        text += "fqw"[bytesOfCode(operand)];
    nodes.push_back(text + ")" + std::string(bytesOfCode(node.result()), '*'));
  }
  return join(nodes, " ");
}

/// Checks a Conv or FullyConnected: safe runs, a bias on the scale of the sums, and no overflow.
inline void checkIntegerKernel(const Graph &graph, const Node &node) {
  SCOPED_TRACE(graph.describe(node));
  const Tensor &weights = *graph.constant(node.operands[1]);
  ASSERT_EQ(weights.kind(), ElemKind::Int8);
  ASSERT_EQ(graph.type(node.operands[0]).kind(), ElemKind::Int8);
  float inputScale = graph.type(node.operands[0]).quantization().scales.at(0);
  const std::vector<float> &scales = weights.type().quantization().scales;
  int64_t outputs = weights.extents()[0], inputs = weights.extents()[1];
  int64_t length = weights.size() / outputs, window = length / inputs;
  bool isDepthwise = node.is("Conv") && inputs == 1 && node.attributes.integer("group") == outputs;
  for (int64_t k = 0; k < outputs; ++k) {
    float sumScale = inputScale * scales[k % scales.size()];
    EXPECT_TRUE(std::isnormal(sumScale) && std::isnormal(1 / scales[k % scales.size()]));
    int64_t worstSum = 0;
    if (node.operands.size() > 2) {
      const Tensor &bias = *graph.constant(node.operands[2]);
      ASSERT_EQ(bias.kind(), ElemKind::Int32);
      EXPECT_EQ(bias.type().quantization().scales.at(k % scales.size()), sumScale);
      worstSum = std::abs(int64_t{bias.values<int32_t>()[k]});
    }
    std::vector<int> row(length);
    for (int64_t i = 0; i < length; ++i) {
      row[i] += weights.values<int8_t>()[k * length + i % inputs * window + i / inputs];
      ASSERT_GE(row[i], -127);
      worstSum += 255 * std::abs(row[i]);
      if (i % 2 == 1 && !isDepthwise)
        ASSERT_LE(std::abs(row[i - 1] + row[i]), 128);
    }
    EXPECT_LE(worstSum, INT32_MAX);
  }
}

inline void checkIntegerKernels(const Graph &graph) {
  for (const Node &node : graph.nodes())
    if (node.is("Conv") || node.is("FullyConnected"))
      checkIntegerKernel(graph, node);
}

} // namespace qc::test
