// How long work tells its caller where it stands, and how the caller stops it.
#pragma once

#include "qc/Support/Error.h"

#include <cstdint>
#include <functional>
#include <string_view>

namespace qc {

/// Returns whether to go on. After false it is not called again, and the work ends with
/// ErrorKind::Cancelled. It runs on the thread that started the work, and may be empty. `total` is
/// 0 when it is not known.
using Progress = std::function<bool(std::string_view stage, int64_t done, int64_t total)>;

/// Work that falls back on an error must pass this one on.
inline Status reportProgress(const Progress &progress, std::string_view stage, int64_t done = 0,
                             int64_t total = 0) {
  if (progress && !progress(stage, done, total))
    return Error{ErrorKind::Cancelled, concat("cancelled while ", stage)};
  return {};
}

} // namespace qc
