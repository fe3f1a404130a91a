// What the codes of a value should cover, in view of the nodes that read it.
#pragma once

#include "Recipe.h"

namespace qc {

class ValueRanges {
public:
  /// The arguments outlive this.
  ValueRanges(const Graph &graph, const Recipe &recipe)
      : graph_(&graph), recipe_(&recipe), uses_(graph) {}

  const Uses &uses() const { return uses_; }

  /// With `keepsEnds`, nothing that the samples showed is clipped, unless no reader would notice.
  Result<RealRange> toCover(ValueId value, ElemKind storage, bool keepsEnds) const;
  /// The result of the Relu or Clip that alone reads the value.
  std::optional<ValueId> clamped(ValueId value) const;
  /// How much a reader that forgives rounding magnifies an error in the value.
  double gainOf(const Node &reader, ValueId value) const;

private:
  Result<RealRange> wholeRangeOf(ValueId value) const;

  const Graph *graph_;
  const Recipe *recipe_;
  Uses uses_;
};

} // namespace qc
