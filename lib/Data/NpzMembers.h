// The arrays of a .npz archive.
#pragma once

#include "Npy.h"

namespace qc {

/// By array name. Each member is inflated as it is read.
Result<std::map<std::string, std::unique_ptr<ByteSource>>>
openNpzMembers(const std::filesystem::path &path);

} // namespace qc
