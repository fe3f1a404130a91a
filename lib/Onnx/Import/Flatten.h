// Brings a Model to the plain form that the importer reads.
#pragma once

#include "Format/Model.h"

namespace qc::onnx {

/// Afterwards no node calls a function or is a QLinear op, a name stands for one tensor in the
/// whole model, the main graph's initializers are the only constants, and nodes know their
/// captures. Returns the names that are taken.
Result<Names> flatten(Model &model);

} // namespace qc::onnx
