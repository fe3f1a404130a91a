// The runtime in the form that goes into a compiled model.
#pragma once

#include <string_view>

namespace qc {

std::string_view x86RuntimeBitcode();
std::string_view armRuntimeBitcode();

} // namespace qc
