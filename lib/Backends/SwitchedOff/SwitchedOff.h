// This folder's files take the place of the backends that a build has switched off. They define
// the same functions, so no caller needs to know.
#pragma once

#include "qc/Support/Error.h"

#include <algorithm>
#include <cctype>

namespace qc {

inline Error switchedOff(const std::string &backend) {
  std::string option = backend;
  std::ranges::transform(option, option.begin(), [](unsigned char c) { return std::toupper(c); });
  return unsupported("this build of qc lacks the backend ", quote(backend),
                     "; build it with QC_BACKEND_", option, "=ON");
}

} // namespace qc
