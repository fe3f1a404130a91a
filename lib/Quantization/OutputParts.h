// Finds the tensors by which a model's outputs are judged.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc {

struct OutputPart {
  size_t output;
  ValueId value;
  /// Whether its values reach the output unchanged.
  bool isMoved;
};

/// An output is one part, and so is each tensor that was joined into it, since a large part would
/// hide the error of a small one. An output that rests on a decision, such as a class or a list of
/// boxes, jumps with the least error, so the floats that the decision reads stand in for it. What
/// no product reaches is left out.
std::vector<OutputPart> findOutputParts(const Graph &graph);

} // namespace qc
