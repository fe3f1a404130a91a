// Which processors a library has code for, and that code.
#pragma once

#include "Model.h"
#include "qc/Backends/Library.h"

namespace qc::cpu {

/// For options.cpus. If there are none, every processor of the platform can run one of the
/// variants.
Result<Contents> compileVariants(const Graph &graph, const LibraryOptions &options,
                                 const Platform &platform);

/// Code reaches its data by 32-bit distances.
inline constexpr int64_t maxLibraryBytes = int64_t{2000} << 20;

} // namespace qc::cpu
