// The reference backend: plain loops over unfused kernels, on one thread.
#pragma once

#include "qc/Backends/Backend.h"

namespace qc {

std::shared_ptr<const Backend> makeInterpreter();

} // namespace qc
