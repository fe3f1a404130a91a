// The C header of a compiled model.
#pragma once

#include "CPU/Compile.h"

namespace qc::cpu {

inline constexpr int abiVersion = 1;

/// `name` is a C identifier.
std::string writeHeader(const CompiledSteps &model, const std::string &name);

/// -1 for a dimension that varies.
Extents sizesOrUnknown(const Shape &shape);
bool isIdentifier(std::string_view name);

} // namespace qc::cpu
