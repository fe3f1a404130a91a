// One sample in ONNX's test layout: a folder of input_0.pb, input_1.pb and so on.
#pragma once

#include "ArraySamples.h"

namespace qc {

/// Empty for any other folder.
std::vector<std::filesystem::path> tensorFilesIn(const std::filesystem::path &folder);

/// Tensors are matched to inputs by name if every input is named, and otherwise by position.
Result<std::vector<Tensor>> readTensorFolder(const std::filesystem::path &folder,
                                             std::span<const ModelInput> inputs);

} // namespace qc
