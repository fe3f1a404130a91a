// Turns an object file into libraries, with no outside tool.
#pragma once

#include "qc/Support/Error.h"

namespace qc::cpu {

Result<std::string> makeArchive(std::string_view object, const std::string &memberName);
Result<std::string> makeSharedLibrary(std::string_view object, const std::string &libraryName);

} // namespace qc::cpu
