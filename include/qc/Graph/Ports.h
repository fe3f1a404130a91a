// Tells the inputs and outputs that a caller deals with from those that states tie together.
#pragma once

#include "qc/Graph/States.h"

namespace qc {

inline bool isStateInput(std::span<const StatePair> states, std::string_view name) {
  return std::ranges::count(states, name, &StatePair::input) != 0;
}

inline bool isStateOutput(std::span<const StatePair> states, std::string_view name) {
  return std::ranges::count(states, name, &StatePair::output) != 0;
}

/// The inputs that no state feeds, in the graph's order.
inline ValueIds givenInputs(const Graph &graph, std::span<const StatePair> states) {
  ValueIds given = graph.inputs();
  std::erase_if(given, [&](ValueId id) { return isStateInput(states, graph.value(id).name); });
  return given;
}

} // namespace qc
