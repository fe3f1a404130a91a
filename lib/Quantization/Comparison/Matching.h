// Pairs the tensors of a float graph with those of a quantized one, by their names.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

/// A form in which the quantized graph has a float tensor.
struct Version {
  ValueId value;
  /// Each channel has a factor and a shift, which the file does not tell.
  bool isRescaled = false;
};

struct Match {
  ValueId reference;
  /// Where its layer ends: the first version, or the first that is not rescaled if there is one.
  Version anchor;
  /// The narrowest codes with one scale. They may be the anchor.
  std::optional<Version> codes;
  std::optional<int> channelAxis;
};

/// In the order of `reference`. Bodies are not entered. A tensor that is only moved and never
/// rounded is left out, as is one whose size depends on the data.
std::vector<Match> matchTensors(const Graph &reference, const Graph &quantized);

/// For each value of `graph`, the position in `ends` of the layer that it belongs to: its own, or
/// else that of its first reader.
std::vector<std::optional<size_t>> layersOfValues(const Graph &graph, const ValueIds &ends);

} // namespace qc
