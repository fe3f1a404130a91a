// Turns an object file into libraries, with no outside tool.
#pragma once

#include "CPU/Target.h"

#include <filesystem>

namespace qc::cpu {

Result<std::string> makeArchive(std::string_view object, const std::string &memberName);

/// The target's libc.so.6, from which a shared library takes its symbols' versions. With no
/// `sysroot` it is this machine's own, or that of a cross-compiler.
Result<std::filesystem::path> findLibc(const Target &target, const std::filesystem::path &sysroot);

Result<std::string> makeSharedLibrary(std::string_view object, const std::string &libraryName,
                                      const Target &target, const std::filesystem::path &libc);

} // namespace qc::cpu
