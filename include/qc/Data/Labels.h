// The right class of each sample, from a CSV file (docs/samples.md).
#pragma once

#include "qc/Tensor/Tensor.h"

#include <filesystem>

namespace qc {

/// Classes counted from 0, by Sample::name.
using Labels = std::map<std::string, int64_t>;

/// An error gives the line.
Result<Labels> parseLabels(std::string_view csv);
/// An error names the file.
Result<Labels> loadLabels(const std::filesystem::path &path);

/// Whether `label` is the first of the highest `scores`, which are those of one sample.
Result<bool> isTopClass(const Tensor &scores, int64_t label);

} // namespace qc
