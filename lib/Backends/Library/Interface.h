// The object that makes a model of its variants: the runtime, the weights and the C functions.
#pragma once

#include "Model.h"

namespace qc::cpu {

/// Its only external symbols are the functions that the header declares. It takes the constants out
/// of `model`.
Result<std::string> compileInterface(Model &model);

} // namespace qc::cpu
