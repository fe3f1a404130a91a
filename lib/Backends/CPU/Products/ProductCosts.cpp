#include "qc/Backends/ProductCosts.h"

#include "Instructions.h"
#include "WinogradPlan.h"

#include <cmath>

namespace qc {
namespace cpu {
namespace {

/// Of weights that use all 8 bits with no regard to pairs.
constexpr double usualCorrectionsPerStep = 0.25;
/// For one register of results.
constexpr double epilogueCycles = 3;

/// How many steps of words against typical weights fit int32.
int64_t usualWordRun(int weightBits) { return weightBits <= 8 ? 256 : 32; }

bool isAllOnes(const Node &convolution, const std::string &attribute) {
  return std::ranges::all_of(convolution.attributes.integers(attribute),
                             [](int64_t value) { return value == 1; });
}

/// The shape in which the backend will see a node with constant weights. A transposed convolution
/// counts as its inputs' products with every tap.
ProductProblem problemOf(const Graph &graph, const Node &node) {
  Extents input = typicalExtents(graph.type(node.operands[0]).shape());
  Extents weights = typicalExtents(graph.type(node.operands[1]).shape());
  if (!node.is("Conv") && !node.is("ConvTranspose")) {

    int64_t depth =
        weights[node.is("FullyConnected") ? 1 : std::max<int64_t>(std::ssize(weights) - 2, 0)];
    int64_t groups = product(std::span(weights).first(std::max<size_t>(weights.size(), 2) - 2));
    return {ceilDiv(product(input) / input.back(), groups),
            groups,
            product(weights) / groups / depth,
            {1, depth, depth}};
  }
  int64_t groups = node.attributes.integer("group");
  int64_t taps = product(std::span(weights).subspan(2));
  if (node.is("ConvTranspose")) {
    int64_t channels = weights[0] / groups;
    return {product(input) / input[1], groups, weights[1], {taps, channels, channels}};
  }
  Extents result = typicalExtents(graph.type(node.result()).shape());
  int64_t joined = groups == 1 && isAllOnes(node, "dilations") ? weights.back() : 1;
  return {product(result) / result[1],
          groups,
          weights[0] / groups,
          {taps / joined, joined * weights[1], weights[1]}};
}

class CpuProductCosts : public ProductCosts {
public:
  explicit CpuProductCosts(Target target) : target_(std::move(target)) {}

  double cyclesPerMultiplyAdd(const Graph &graph, const Node &node,
                              ProductFormat format) const override {
    if (!graph.constant(node.operands[1]) || node.is("Attention"))
      return cyclesWithComputedWeights(format);
    ProductProblem problem = problemOf(graph, node);
    if (problem.columns == 1 && problem.groups > 1)
      return cyclesAt(depthwise, format) * (format.runLength > 0 ? shareInBytes(problem) : 1);
    int bits = std::max(format.inputBits, format.weightBits);
    problem.input = bits == 32 ? ElemKind::Float32 : bits > 8 ? ElemKind::Int16 : ElemKind::UInt8;
    problem.weightBits = format.weightBits;
    problem.isSumPastInt32 = format.inputBits == 16 &&
                             problem.depth.segments * problem.depth.length >
                                 usualWordRun(format.weightBits) * (format.weightBits <= 8 ? 2 : 1);
    double cycles = std::min(directCycles(problem, format), winogradCycles(graph, node, problem));
    double results = static_cast<double>(problem.rows) * problem.groups * problem.columns;
    return (cycles / results + epilogueCycles / target_.lanes()) /
           (problem.depth.segments * problem.depth.length);
  }

private:
  /// Kernels that this model does not plan take about this long for each register of lanes.
  struct Rates {
    double bytes, words, floats;
  };
  static constexpr Rates depthwise = {0.72, 1, 1.1};
  static constexpr Rates computedWeights = {0.45, 1.8, 0.65};

  double cyclesAt(const Rates &rates, ProductFormat format) const {
    int bits = std::max(format.inputBits, format.weightBits);
    // NEON multiplies half as many words at once, in only one of its units.
    double bytes = rates.bytes * (target_.hasNeon() ? 2 : 1);
    double words = std::max(rates.words, bytes);
    return (bits == 32 ? rates.floats : bits > 8 ? words : bytes) / target_.lanes();
  }

  /// What is left of a depthwise layer's time with safe windows. A block has twice the channels and
  /// takes as long, but for widening its sums.
  double shareInBytes(const ProductProblem &problem) const {
    constexpr double widening = 2.5;
    int64_t block = 2 * target_.lanes();
    if (problem.groups < 2 * block || hasInstruction(target_, Primitive::DotWords) ||
        !hasInstruction(target_, Primitive::MultiplyBytePairs))
      return 1;
    double taps = static_cast<double>(problem.depth.segments * problem.depth.length);
    return std::min((1 + widening / taps) * ceilDiv(problem.groups, 2 * block) /
                        ceilDiv(problem.groups, block),
                    1.);
  }

  /// Where only the weights are wide, they are attention's, and its second product multiplies
  /// words. Without an instruction for bytes every product does, and these need no widening.
  double cyclesWithComputedWeights(ProductFormat format) const {
    double ofWords = cyclesAt(computedWeights, {8, 8});
    bool hasDots = hasInstruction(target_, Primitive::DotBytes) ||
                   hasInstruction(target_, Primitive::DotSignedBytes);
    double ofBytes = ofWords * (hasDots ? 0.5 : 1.02);
    if (format.inputBits > 8)
      return cyclesAt(computedWeights, format);
    return format.weightBits == 8 ? ofBytes : (ofBytes + ofWords) / 2;
  }

  double directCycles(const ProductProblem &problem, ProductFormat format) const {
    // Small enough weights are safe however they are rounded.
    int64_t safeRun = problem.input == ElemKind::Int16
                          ? usualWordRun(format.weightBits)
                          : std::max<int64_t>(format.runLength, int64_t{128} >> format.weightBits);
    double best = HUGE_VAL;
    for (const PanelFormat &candidate : formatsFor(target_, problem)) {
      int64_t stepsPerPosition = problem.depth.channels / stepBytes;
      bool isCutRight = candidate.method != DotMethod::BytePairs || candidate.runLength == 1 ||
                        format.weightBits < 8 || problem.depth.channels % stepBytes != 0 ||
                        stepsPerPosition % candidate.runLength == 0 ||
                        candidate.stepsPerSegment == stepsPerPosition;
      if (!isCutRight || candidate.runLength > std::max<int64_t>(safeRun, 1))
        continue;
      ProductPlan plan = planProduct(target_, problem, candidate);
      plan.correctionsPerStep = candidate.runLength > safeRun ? usualCorrectionsPerStep : 0;
      best = std::min(best, plan.cycles());
    }
    return best;
  }

  double winogradCycles(const Graph &graph, const Node &node, const ProductProblem &problem) const {
    const Shape &weights = graph.type(node.operands[1]).shape();
    if (!node.is("Conv") || weights != Shape{weights[0], weights[1], 3, 3} || problem.groups != 1 ||
        problem.input != ElemKind::UInt8 || !isAllOnes(node, "strides") ||
        !isAllOnes(node, "dilations"))
      return HUGE_VAL;
    const Shape &result = graph.type(node.result()).shape();
    if (result[2] == 1 || result[3] == 1)
      return HUGE_VAL;
    std::optional<WinogradPlan> plan =
        planWinograd(target_, {result[0], result[2], result[3], problem.depth.channels,
                               problem.columns, problem.weightBits, 0});
    return plan ? plan->cycles : HUGE_VAL;
  }

  Target target_;
};

} // namespace
} // namespace cpu

Result<std::unique_ptr<ProductCosts>> ProductCosts::forCpu(const std::string &cpu) {
  return std::unique_ptr<ProductCosts>(
      std::make_unique<cpu::CpuProductCosts>(QC_TRY(cpu::Target::named(cpu))));
}

} // namespace qc
