// Turns object files into libraries, with no outside tool.
#pragma once

#include "CPU/Platform.h"
#include "qc/Backends/Library.h"

#include <filesystem>

namespace qc::cpu {

using Objects = std::vector<LibraryFile>;

Result<std::string> makeArchive(const Objects &objects);
Result<std::string> makeFreestandingObject(const Objects &objects);

/// Whether this machine's C library defines it.
bool isInLibc(const std::string &symbol);

/// What a shared library is linked against, and takes its symbols' versions from. With no `sysroot`
/// these are this machine's own, or those of a cross-compiler.
using SystemLibraries = std::vector<std::filesystem::path>;
Result<SystemLibraries> findSystemLibraries(const Platform &platform,
                                            const std::filesystem::path &sysroot);

Result<std::string> makeSharedLibrary(const Objects &objects, const std::string &libraryName,
                                      const Platform &platform, const SystemLibraries &libraries);

} // namespace qc::cpu
