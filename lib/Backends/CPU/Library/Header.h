// The C header of a compiled model.
#pragma once

#include "qc/Graph/Graph.h"

namespace qc::cpu {

inline constexpr int abiVersion = 1;

/// `name` is a C identifier.
std::string writeHeader(const Graph &graph, const std::string &name);

bool isIdentifier(std::string_view name);

} // namespace qc::cpu
