// The runtime in the form that goes into a compiled model.
#pragma once

#include <string_view>

namespace qc::bitcode {

std::string_view x86();
std::string_view aarch64();
std::string_view arm();
/// Without a floating-point unit, and with one.
std::string_view cortexM();
std::string_view cortexMF();

} // namespace qc::bitcode
