// How long work tells its caller where it stands.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace qc {

/// May be empty. `total` is 0 when it is not known.
using Progress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

} // namespace qc
