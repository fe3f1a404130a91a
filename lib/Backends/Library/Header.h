// The C header of a compiled model.
#pragma once

#include "Model.h"

namespace qc::cpu {

inline constexpr int abiVersion = 1;

std::string writeHeader(const Model &model);

/// -1 for a dimension that varies.
Extents sizesOrUnknown(const Shape &shape);
bool isIdentifier(std::string_view name);

} // namespace qc::cpu
