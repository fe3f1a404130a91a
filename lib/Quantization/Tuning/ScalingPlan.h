// Decides whether a tensor's channels are rescaled, and which nodes take the factors.
#pragma once

#include "Tuning/Equalization.h"

namespace qc {

/// Where one tensor's factors go.
struct ScalingPlan {
  ValueId value;
  ScaledTensor tensor;
  /// The nodes that scaling commutes with, back from the tensor, whose results are all scaled.
  std::vector<const Node *> chain;
  /// What the factors are applied to: the operand of the chain's last node, or the tensor itself.
  ValueId start;
  /// Whether the node that makes `start` takes the factors into its constants.
  bool isFolded = false;
  std::vector<const Site *> readers;
};

/// One for each tensor that gains enough, with the products that read it.
std::vector<ScalingPlan> planScaling(const Graph &graph, std::span<const Site> sites,
                                     const Profile &profile, const EqualizationRules &rules);

/// Null unless the profile has the value's channels along `axis`.
const TensorProfile *channelsOf(const Profile &profile, const Value &value, int axis);

/// Calls `visit(weights, row, channel)` for the weights of each output channel and input channel.
template <typename Weight, typename Visit>
void forEachWindow(const Node &product, const Extents &shape, std::span<Weight> weights,
                   Visit visit) {
  int64_t window = std::ssize(weights) / shape[0] / shape[1];
  int64_t perGroup = shape[0] / (product.is("Conv") ? product.attributes.integer("group") : 1);
  for (int64_t row = 0, first = 0; row < shape[0]; ++row)
    for (int64_t c = 0, start = row / perGroup * shape[1]; c < shape[1]; ++c, first += window)
      visit(weights.subspan(first, window), row, start + c);
}

} // namespace qc
