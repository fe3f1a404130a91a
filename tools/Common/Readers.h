// Reads the values of options.
#pragma once

#include "qc/Tensor/Tensor.h"

#include <charconv>
#include <functional>

namespace qc::tools {

/// Reads one value of an option. False means that the value does not have the option's form.
using Reader = std::function<bool(const std::string &)>;

template <typename T>
bool readNumber(std::string_view text, T &number) {
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

/// "1x3x224x224"
bool readExtents(std::string_view text, Extents &extents);
/// "128" or "1..256"
bool readRange(std::string_view text, DimRange &range);
/// "true", "16000" or "1,1,2.5,2.5". Whole numbers are read as such, which keeps large ones exact.
std::optional<Tensor> readConstant(std::string_view text);

/// Reads "NAME=VALUE" into `set`. The name may hold any character.
Reader named(const std::function<bool(const std::string &, const std::string &)> &set);

/// An empty value is usually an unset shell variable, and must not pass for a missing option.
Reader into(std::string &target);
Reader into(std::vector<std::string> &target);
Reader into(std::vector<float> &target);

} // namespace qc::tools
