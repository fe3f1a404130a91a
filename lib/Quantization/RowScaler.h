// Spells out products whose inputs are quantized at run time, a row or a sample at a time.
#pragma once

#include "qc/Graph/Builder.h"

namespace qc {

class RowScaler {
public:
  /// Why `product` cannot be spelled this way.
  static std::optional<std::string> findObstacle(const Graph &graph, const Node &product);

  /// `product` reads values of `target`: a float32 input, weights that are float32 or encoded for
  /// an input scale of 1, and a float32 bias. Adds all the nodes but the last, which it returns.
  /// The input's codes have `offset`, which is above the lowest code.
  Result<NodeSpec> spell(Graph &target, NodeSpec product, ElemKind storage, int32_t offset);

private:
  struct Scaled {
    ValueId codes; ///< With a scale of 1.
    ValueId scales;
  };

  /// Elements that differ only along `axes` share a scale. Made once for all readers.
  Scaled scaled(Builder &builder, ValueId value, const Ints &axes, ElemKind storage,
                int32_t offset);

  std::map<std::tuple<ValueId, Ints, ElemKind, int32_t>, Scaled> made_;
};

} // namespace qc
