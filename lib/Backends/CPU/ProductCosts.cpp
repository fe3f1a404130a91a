#include "qc/Backends/ProductCosts.h"

#include "Instructions.h"
#include "qc/Support/Arithmetic.h"

#include <cmath>

namespace qc {
namespace cpu {
namespace {

/// A free dimension counts as a batch of one where it leads, and as a typical length elsewhere.
Extents nominalExtents(const Type &type) {
  constexpr int64_t nominalLength = 128;
  Extents extents;
  for (const Dim &dim : type.shape()) {
    int64_t guess = extents.empty() && type.rank() > 2 ? 1 : nominalLength;
    extents.push_back(
        std::max<int64_t>(std::min(std::max(guess, dim.bounds().lowest), dim.bounds().highest), 1));
  }
  return extents;
}

class CpuProductCosts : public ProductCosts {
public:
  explicit CpuProductCosts(Target target) : target_(std::move(target)) {}

  double cyclesPerMultiplyAdd(const Graph &graph, const Node &product,
                              ProductFormat format) const override {
    Extents result = nominalExtents(graph.type(product.result()));
    Extents weights = nominalExtents(graph.type(product.operands[1]));
    bool isConvolution = product.is("Conv") || product.is("ConvTranspose");
    if (!graph.constant(product.operands[1]) || product.is("Attention") ||
        (isConvolution && weights[1] == 1 && product.attributes.integer("group") > 1))
      return cyclesInCache(format.inputBits == 32 ? format : ProductFormat{16, 8}, 1) *
             (std::max(format.inputBits, format.weightBits) == 16 ? 2 : 1.5);
    int64_t columns = isConvolution ? result[1] : result.empty() ? 1 : result.back();
    double depth = static_cast<double>(qc::product(weights)) / columns;
    double rows = static_cast<double>(qc::product(result)) / columns;
    int64_t channels = !isConvolution       ? static_cast<int64_t>(depth)
                       : product.is("Conv") ? weights[1]
                                            : weights[0];
    double fetch = format.weightBits / (8 * bytesPerCycle * rows);
    double cycles = std::max(cyclesInCache(format, channels), fetch);
    if (format.inputBits == 8 && format.weightBits <= 8 && suitsWinograd(product, weights))
      cycles = std::min(cycles, winogradCycles(result, channels));
    return cycles + epilogueCycles / (target_.lanes() * depth);
  }

private:
  static constexpr double bytesPerCycle = 6;
  static constexpr double epilogueCycles = 3;

  double cyclesInCache(ProductFormat format, int64_t channels) const {
    double lanes = target_.lanes();
    bool hasDots = hasInstruction(target_, Primitive::DotBytes);
    double words = (hasDots ? 0.5 : 0.64) / (2 * lanes);
    if (format.inputBits == 32)
      return 0.55 / lanes;
    if (format.inputBits == 16 || format.weightBits == 16)
      return words * (format.inputBits == format.weightBits ? 1.2 : 1.03);
    if (hasDots)
      return 0.5 / (4 * lanes);
    if (format.runLength == 0 || !hasInstruction(target_, Primitive::MultiplyBytePairs))
      return words;
    int64_t steps = channels % 4 == 0 ? channels / 4 : 1;
    return (0.62 + 0.4 * ceilDiv(steps, format.runLength) / steps) / (4 * lanes);
  }

  static bool suitsWinograd(const Node &product, const Extents &weights) {
    auto allOnes = [&](const std::string &name) {
      return std::ranges::all_of(product.attributes.integers(name),
                                 [](int64_t value) { return value == 1; });
    };
    return product.is("Conv") && weights.size() == 4 && weights[2] == 3 && weights[3] == 3 &&
           weights[1] >= 16 && allOnes("strides") && allOnes("dilations");
  }

  double winogradCycles(const Extents &result, int64_t channels) const {
    double best = HUGE_VAL;
    for (int64_t size : {2, 4}) {
      double tiles = result[0] * ceilDiv(result[2], size) * ceilDiv(result[3], size);
      double transforms = (1.0 / channels + 0.7 / result[1]) * size / target_.lanes() / 2;
      double perPoint =
          std::max(tiles * cyclesInCache({16, 8}, 1), 2 / bytesPerCycle) + tiles * transforms;
      best = std::min(best, perPoint * (size + 2) * (size + 2));
    }
    return best / (9.0 * result[0] * result[2] * result[3]);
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
